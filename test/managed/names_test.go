package managed

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// resolve returns the IPv6 address that d's resolver gives for a member's name. That address follows from the key.
func resolve(t *testing.T, d *lab.Daemon, name string) netip.Addr {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return d.Host.DialContext(ctx, network, "127.0.0.1:15353")
	}}
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	if found, _ := resolver.LookupNetIP(ctx, "ip6", name+".edgevpn.internal."); len(found) > 0 {
		return found[0]
	}
	return netip.Addr{}
}

func TestAnAddressAndANameWaitForAMemberThatIsAway(t *testing.T) {
	w := newWorld(t)
	const address = "10.1.0.9"
	laptop := w.daemon("laptop", w.invite(), "--address", address)
	w.join(laptop)
	laptopID, laptopIPv6 := laptop.ID(), laptop.IPv6()
	why := func(d *lab.Daemon, key string) string { return w.get(d, "/api/why/"+key) }

	// No node has a lease of its own below 4 minutes, so only the policy's lets the test go on.
	w.apply(w.admin, "settings: {lease: 10s}\n", laptop)
	w.admin.WaitLease(laptop, 10*time.Second)
	w.Wait("the laptop's name to be established", lab.Patience, func() bool { return strings.Contains(why(w.admin, "names/laptop"), `"established"`) })
	laptop.Kill()
	w.Wait("the laptop's other entries to be reaped", 2*lab.Patience, func() bool { return strings.Contains(why(w.admin, "nodes/"+laptopID), `"deleted"`) })

	// The newcomer learns of the laptop from a node that has restarted meanwhile.
	w.admin.Restart()
	heir := w.daemon("heir", w.invite(), "--name", "laptop", "--address", address).Start()
	wantText(t, heir.WaitWarning("address-conflict", lab.Patience), laptopID, "revoke")
	wantText(t, heir.WaitWarning("name-taken", lab.Patience), laptopID, "revoke")
	w.WaitSettled(lab.Patience, w.admin, heir)
	for _, d := range []*lab.Daemon{w.admin, heir} {
		if got := resolve(t, d, "laptop"); got.IsValid() {
			t.Errorf("while the laptop is away, its name leads %s to %s", d.Host.Name, got)
		}
	}

	wantFailure(t, w.admin.Try("ping", "laptop"), laptopID)

	laptop.Start()
	w.Wait("the name to lead to the laptop again", lab.Patience, func() bool { return resolve(t, heir, "laptop") == laptopIPv6 })
	pings := laptop.Host.Count("input", "icmp type echo-request")
	if w.admin.Host.WaitPing(netip.MustParseAddr(address), lab.Patience); pings() == 0 {
		t.Error("another machine answers at the laptop's address")
	}

	// An admin moves the one and ends the other, with the laptop away again.
	laptop.Kill()
	w.apply(w.admin, "grants: {names: {laptop: "+heir.ID()+"}}\n", heir)
	w.Wait("the granted name", lab.Patience, func() bool { return resolve(t, w.admin, "laptop") == heir.IPv6() })
	w.admin.CLI("revoke", laptopID)
	heir.WaitFor("the freed address", lab.Patience, func(s lab.Status) bool { return s.Self.IPv4().String() == address })
}

func TestAMemberThatChangesItsAddressAndNameFreesTheOldOnes(t *testing.T) {
	w := newWorld(t)
	laptop := w.daemon("laptop", w.invite(), "--address", "10.1.0.9")
	w.join(laptop)
	laptop.Args = []string{"--address", "10.1.0.10", "--name", "desktop"}
	laptop.Restart()
	w.Wait("the old ones to go", lab.Patience, func() bool {
		held := w.get(w.admin, "/api/ledger/machines") + w.get(w.admin, "/api/ledger/names")
		return strings.Contains(held, `"10.1.0.10"`) && strings.Contains(held, `"desktop"`) && !strings.Contains(held, `"10.1.0.9"`) && !strings.Contains(held, `"laptop"`)
	})
}

func TestANameConfersNothingUntilAnAdminConfirmsIt(t *testing.T) {
	w := newWorld(t)
	w.Require("script")
	db, heir := w.daemon("db", w.invite()), w.daemon("heir", w.invite())
	w.join(db, heir)
	file := w.admin.Host.WriteFile("policy.yaml", "rules:\n  - {from: db, to: any}\ngrants: {zones: {office.example: [admin]}}\n")
	atTerminal := func(answer string) lab.Result {
		const script = `echo "$1" | script --quiet --return --command "$2 policy apply --state-dir $3 $4" /dev/null`
		return w.admin.Host.Try("sh", "-c", script, "sh", answer, w.admin.Binary, w.admin.StateDir, file)
	}

	w.admin.CLI("members", "add", db.ID(), "--tag", "sql") // which confirms no name
	for _, command := range [][]string{{"policy", "apply", file}, {"admin", "add", "db"}, {"members", "add", "db", "--tag", "dev"}} {
		wantFailure(t, w.admin.Try(command...), "members add "+db.ID()+" --name db")
	}
	wantFailure(t, atTerminal("n"), "nothing was changed")
	wantText(t, w.admin.CLI("policy", "show"), "No policy has been applied")
	wantText(t, atTerminal("y").Stdout, "Is that the one you mean?", "db stands for "+db.ID())
	w.admin.CLI("policy", "apply", file)

	w.admin.CLI("revoke", "db")
	heir.Args = []string{"--name", "db"}
	heir.Restart()
	w.Wait("the new name", lab.Patience, func() bool { return w.lookUp(w.admin, heir).Name == "db" })
	w.admin.CLI("zone", "create", "office.example")
	for _, command := range [][]string{{"policy", "apply", file}, {"revoke", "db"}, {"zone", "create", "sub.office.example", "--writer", "db"}} {
		wantFailure(t, w.admin.Try(command...), db.ID()+", which is revoked, and now "+heir.ID())
	}
	if _, err := w.admin.Request(http.MethodPut, "/api/zones/office.example/writers/db", ""); err == nil {
		t.Error("the API gave the name a role")
	}
	wantFailure(t, w.admin.Try("policy", "check", heir.ID(), "admin:22"), "denied")

	w.admin.CLI("members", "add", heir.ID(), "--name", "db")
	wantText(t, w.admin.CLI("policy", "apply", file), "db stands for "+heir.ID())
	w.admin.CLI("policy", "check", heir.ID(), "admin:22")
}
