package managed

import (
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestOnlyAMemberIsReady(t *testing.T) {
	w := newWorld(t)
	node := w.daemon("node", w.admin.Token, "--address", "10.1.0.77/24", w.admin.Bootstrap()).Start()
	// A restart cures neither state, so the liveness probe and the watchdog must not ask for one.
	wantFailure(t, node.Try("health"), "the token alone does not admit")
	node.CLI("health", "--live")

	w.admin.CLI("members", "add", node.ID())
	w.Wait("the member to be ready", lab.Patience, func() bool { return node.Try("health").OK() })

	w.admin.CLI("revoke", node.ID())
	node.WaitWarning("revoked", lab.Patience)
	wantFailure(t, node.Try("health"), "an admin has revoked this node")
	node.CLI("health", "--live")
}

// Two members witness one newcomer, and a node returns with a policy that has been replaced.
func TestHealthyNetworkRefusesNothing(t *testing.T) {
	w := newWorld(t)
	invite := w.invite("--uses", "4")
	all := []*lab.Daemon{w.daemon("a", invite), w.daemon("b", invite)}
	w.join(all...)
	w.apply(w.admin, "# first\nrules: []\n", all...)
	all[0].Stop()
	w.apply(w.admin, "# second\nrules: []\n", all[1])
	invite = w.invite("--uses", "2")
	all = append(all, w.daemon("c", invite), w.daemon("d", invite))
	w.StartAll(all[0], all[2], all[3])
	all = append(all, w.admin)
	w.WaitSettled(lab.Patience, all...)

	for _, d := range all {
		for line := range strings.Lines(d.Log()) {
			if strings.Contains(line, "refused a ledger entry") {
				t.Errorf("%s logs %s", d.Host.Name, line)
			}
		}
	}
}
