package managed

import (
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestWhatAMemberWritesAfterItsRevocationIsDropped(t *testing.T) {
	w := newWorld(t)
	uninformed, revoked := w.daemon("uninformed", w.invite()), w.daemon("revoked", w.invite())
	w.join(uninformed, revoked)
	has := func(d *lab.Daemon, key string) bool { return strings.Contains(w.get(d, "/api/ledger/notes"), key) }
	revoked.CLI("ledger", "put", "notes", "before", "word")
	w.WaitSettled(lab.Patience, w.admin, uninformed, revoked)

	heal := w.Internet().Partition(w.admin.Host)
	w.admin.CLI("revoke", revoked.ID())
	revoked.CLI("ledger", "put", "notes", "after", "word")
	w.Wait("the write to reach the node that has not heard", lab.Patience, func() bool { return has(uninformed, "after") })
	heal()

	w.waitMembership(uninformed, revoked, "revoked")
	w.WaitSettled(lab.Patience, w.admin, uninformed)
	for _, d := range []*lab.Daemon{w.admin, uninformed} {
		if !has(d, "before") || has(d, "after") {
			t.Errorf("the notes of %s are %s", d.Host.Name, w.get(d, "/api/ledger/notes"))
		}
	}
}
