package managed

import (
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestWriteGrantsAndRemovals(t *testing.T) {
	w := newWorld(t)
	ops, laptop := w.daemon("ops", w.invite("--tag", "ops")), w.daemon("laptop", w.invite())
	w.join(ops, laptop)
	all := []*lab.Daemon{w.admin, ops, laptop}
	everywhere := func(bucket, text string, present bool) {
		t.Helper()
		for _, d := range all {
			w.Wait(text+" to come or go on "+d.Host.Name, promptly, func() bool { return strings.Contains(w.get(d, "/api/ledger/"+bucket), text) == present })
		}
	}
	laptop.CLI("ledger", "put", "config", "motd", "squatted")
	laptop.CLI("dns", "add", "payroll", "192.0.2.1")
	everywhere("config", "squatted", true)
	everywhere("dns", "payroll", true)

	file := w.admin.Host.WriteFile("policy.yaml", "grants:\n  buckets: {config: tag:ops}\n  publish: {wiki: any, '*': tag:ops}\n")
	wantText(t, w.admin.Try("policy", "check", file).Stderr, "would remove config/motd", "squatted", "would remove dns/payroll")
	w.admin.CLI("policy", "apply", file)
	everywhere("config", "squatted", false)
	everywhere("dns", "payroll", false)
	ops.CLI("ledger", "put", "config", "motd", "welcome")
	everywhere("config", "welcome", true)
	wantFailure(t, laptop.Try("ledger", "put", "config", "motd", "again"), "grants.buckets")
	wantFailure(t, laptop.Try("ledger", "delete", "config", "motd"), "grants.buckets")
	wantFailure(t, laptop.Try("dns", "add", "bank", "192.0.2.1"), "grants.publish")

	laptop.CLI("dns", "add", "wiki", "192.0.2.1")
	everywhere("dns", "wiki", true)
	wantFailure(t, ops.Try("ledger", "remove", "dns", "wiki.edgevpn.internal"), "no admin")
	wantFailure(t, w.admin.Try("ledger", "remove", "config", "absent"), "there is no key")
	address := `"` + laptop.IPv4().String() + `"`
	w.admin.CLI("ledger", "remove", "config", "motd")
	w.admin.CLI("ledger", "remove", "dns", "wiki.edgevpn.internal")
	w.admin.CLI("ledger", "remove", "machines", strings.Trim(address, `"`))
	w.admin.CLI("ledger", "remove", "names", "laptop")
	everywhere("config", "welcome", false)
	everywhere("dns", "wiki", false)
	everywhere("machines", address, false)
	everywhere("machines", laptop.ID(), true)
	everywhere("names", `"laptop-`, true)
	wantFailure(t, laptop.Try("dns", "add", "wiki", "192.0.2.2"), "an admin has removed it")

	ops.CLI("ledger", "put", "config", "motd", "anew")
	w.admin.CLI("ledger", "remove", "--undo", "dns", "wiki.edgevpn.internal")
	everywhere("config", "anew", true)
	everywhere("dns", "wiki", true)
	w.admin.CLI("revoke", ops.ID())
	w.waitMembership(laptop, ops, "revoked")
	w.WaitSettled(lab.Patience, w.admin, laptop)
	wantText(t, w.get(laptop, "/api/ledger/config"), "anew")
}
