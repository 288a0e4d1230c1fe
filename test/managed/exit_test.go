package managed

import (
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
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
