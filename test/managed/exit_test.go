package managed

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/pkg/services/routes"
)

func TestNobodyLeavesThroughAnExitThatNobodyChose(t *testing.T) {
	w := newWorld(t)
	site := w.Host("site", w.Internet())
	serveEcho(site, ":7")
	reached := site.Count("input", "tcp dport 7")
	exit, user, chooser := w.daemon("exit", w.invite(), "--egress", "--egress-allow", site.IPv4().String()), w.daemon("user", w.invite()), w.daemon("chooser", w.invite())
	w.join(exit, user, chooser)
	beside(user, "proxy").WaitLog("listening", lab.Patience)
	beside(chooser, "proxy", "--exit", exit.ID()).WaitLog("listening", lab.Patience)
	want := func(d *lab.Daemon, policy string, status int) {
		t.Helper()
		if policy != "" {
			w.apply(w.admin, policy, exit, d)
		}
		if _, got := connectThrough(t, d.Host, at(site.IPv4(), 7)); got != status {
			t.Errorf("the proxy of %s answers %d, want %d, under the policy %q", d.Host.Name, got, status, policy)
		}
	}

	want(user, "", 503)
	want(user, "rules: [{from: any, to: "+exit.ID()+"}]", 503)
	want(user, "rules: [{from: any, to: any, egress: true}]", 503)
	if reached() > 0 {
		t.Errorf("%d packets reached the site", reached())
	}
	want(chooser, "", 200)
	want(user, "rules: [{from: any, to: "+exit.ID()+", egress: true}]", 200)
	want(user, "grants: {exits: "+exit.ID()+"}", 200)
}

func TestAnExitNodeMovesOnlyOnAnAdminsWord(t *testing.T) {
	w := newWorld(t)
	const address = "10.1.0.9"
	old := w.daemon("old", w.invite(), "--advertise-exit", "--address", address)
	heir := w.daemon("heir", w.invite(), "--advertise-exit", "--address", "10.1.0.10")
	byName := w.daemon("byname", w.invite(), "--exit-node", "gateway")
	byAddress := w.daemon("byaddress", w.invite(), "--exit-node", address)
	w.join(old, heir, byName, byAddress)
	uses := func(user, exit *lab.Daemon) bool {
		var status struct{ Routes routes.Status }
		if err := json.Unmarshal([]byte(w.get(user, "/api/status")), &status); err != nil {
			t.Fatal(err)
		}
		return slices.ContainsFunc(status.Routes.Exits, func(e routes.Exit) bool {
			return e.ID.String() == exit.ID() && e.State != types.RouteAvailable
		})
	}
	wait := func(user, exit *lab.Daemon) {
		t.Helper()
		w.Wait(user.Host.Name+" to use "+exit.Host.Name, lab.Patience, func() bool { return uses(user, exit) })
	}
	wait(byAddress, old)
	w.admin.CLI("members", "add", old.ID(), "--name", "gateway")
	wait(byName, old)

	w.admin.CLI("revoke", old.ID())
	heir.Args = []string{"--advertise-exit", "--address", address}
	heir.Restart()
	byAddress.Restart()
	w.Wait("a verdict on the address", lab.Patience, func() bool {
		return uses(byAddress, heir) || strings.Contains(w.get(byAddress, "/api/status"), address+" stood for "+old.ID())
	})
	if uses(byAddress, heir) {
		t.Error("a member has become the exit by taking a revoked one's address")
	}

	w.admin.CLI("members", "add", heir.ID(), "--name", "gateway")
	wait(byName, heir)
	w.apply(w.admin, "grants: {addresses: {"+address+": gateway}}", byAddress)
	wait(byAddress, heir)
}
