package blockchain_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const names = protocol.NamesBucket

func keepHosts(c *blockchain.Config) { c.KeepHosts = true }

// tunnelAt is the entry of a member whose tunnel has that address.
func (m *member) tunnelAt(address string) blockchain.Data {
	return blockchain.Data(fmt.Sprintf(`{"PeerID":%q,"Address":%q,"Subnet":"10.1.0.0/24"}`, m.id, address))
}

func (m *member) label(published bool) blockchain.Data {
	return blockchain.Data(fmt.Sprintf(`{"PeerID":%q,"Published":%t}`, m.id, published))
}

func TestAKeptHostWaitsForItsOwner(t *testing.T) {
	inNetwork(t, func(w *network) {
		long := func(c *blockchain.Config) { c.KeepHosts, c.Lease = true, time.Hour }
		laptop := w.start(long, stored(filepath.Join(t.TempDir(), "laptop")))
		witness := w.start(long, stored(filepath.Join(t.TempDir(), "witness")))
		w.link(laptop, witness)
		w.must(laptop.Put(machines, address, laptop.tunnelAt(address)))
		w.must(laptop.Put(names, "laptop", laptop.label(false)))
		w.must(laptop.Put(names, "wiki", laptop.label(true)))
		given := laptop.sign(names, "former", laptop.label(false))
		w.must(laptop.Put(names, "former", laptop.label(false)))
		w.pass(settled)
		w.must(laptop.Release(names, "former"))
		w.pass(settled)
		laptop.stop()
		w.pass(28 * time.Hour) // all else that it left is collected by then

		witness.stop()
		witness = w.open(witness.config)
		joiner := w.start(long)
		w.link(witness, joiner)
		w.pass(time.Minute)
		w.push(joiner, witness, given)
		for _, m := range []*member{witness, joiner} {
			w.wantError(m.Put(machines, address, m.tunnelAt(address)), merge.Taken)
			w.wantError(m.Put(names, "laptop", m.label(false)), merge.Taken)
			w.wantError(m.Delete(machines, address), merge.NotOwner)
			if _, inUse := m.Lookup(machines, address); inUse || len(m.Holdings(names)) != 1 {
				t.Errorf("the address is in use: %t; the labels are %v", inUse, m.Holdings(names))
			}
		}
		w.wantValue(names, "wiki", "", witness, joiner)
		w.wantOneRoot(witness, joiner)

		laptop = w.open(laptop.config)
		claim, err := laptop.Hold(machines, address, laptop.tunnelAt(address))
		w.must(err)
		if claim.State() != blockchain.ClaimEstablished || claim.Young() {
			t.Errorf("its claim comes back %s, young: %t", claim.State(), claim.Young())
		}
		w.link(laptop, witness)
		w.pass(settled)
		if r, _ := witness.Lookup(machines, address); r.Owner != laptop.id {
			t.Errorf("after its return the address is %q's", r.Owner)
		}
	})
}

func TestOneMemberCannotKeepASubnet(t *testing.T) {
	inNetwork(t, func(w *network) {
		all := w.mesh(2, keepHosts)
		hoarder, witness := all[0], all[1]
		for i := range 200 {
			a := fmt.Sprint("10.1.0.", i+1)
			w.push(hoarder, witness, hoarder.sign(machines, a, hoarder.tunnelAt(a)), hoarder.sign(names, fmt.Sprint("n", i), hoarder.label(false)))
			a = fmt.Sprint("10.2.0.", i+1)
			w.push(hoarder, witness, hoarder.sign(machines, a, blockchain.Data(fmt.Sprintf(`{"PeerID":%q,"Address":%q}`, hoarder.id, a))))
		}
		hoarder.stop()
		w.pass(3 * lease)
		if addresses, labels := len(witness.Bucket(machines)), len(witness.Bucket(names)); addresses != policy.MaxKept || labels != policy.MaxKept {
			t.Errorf("it keeps %d addresses and %d names", addresses, labels)
		}
	})
}

// Earlier releases reap in every network, as a ledger without KeepHosts does.
func TestAKeptHostOutlastsAMemberThatReaps(t *testing.T) {
	inNetwork(t, func(w *network) {
		laptop, witness, old := w.start(keepHosts, stored(filepath.Join(t.TempDir(), "laptop"))), w.start(keepHosts), w.start()
		w.link(laptop, witness)
		w.link(witness, old)
		w.must(laptop.Put(machines, address, laptop.tunnelAt(address)))
		w.pass(settled)
		laptop.stop()
		w.pass(10 * lease)
		w.wantValue(machines, address, "", old)
		w.wantValue(machines, address, laptop.tunnelAt(address), witness)
		if got := witness.warning("ledger-diverged"); !strings.Contains(got, old.id.String()) || !strings.Contains(got, "upgrade") {
			t.Errorf("the warning is %q", got)
		}
		if refused := total("ledger_refused_not_owner", witness); refused > 0 {
			t.Errorf("%d honest tombstones count as attacks", refused)
		}

		laptop = w.open(laptop.config)
		w.link(laptop, old)
		w.pass(lease)
		w.wantValue(machines, address, laptop.tunnelAt(address), laptop, witness, old)
		w.wantOneRoot(laptop, witness, old)

		laptop.stop()
		w.pass(3 * lease)
		w.must(old.Put(machines, address, old.tunnelAt(address)))
		w.pass(10 * lease)
		w.wantValue(machines, address, laptop.tunnelAt(address), witness)
	})
}

func TestAJoinerHearsThatItsKeyWasVacated(t *testing.T) {
	for name, absence := range map[string]time.Duration{"before the reaping": lease + time.Second, "after it": 3 * lease} {
		t.Run(name, func(t *testing.T) {
			inNetwork(t, func(w *network) {
				all := w.mesh(2)
				owner, witness := all[0], all[1]
				w.must(owner.Put(names, "laptop", owner.label(false)))
				w.pass(settled)
				owner.stop()
				w.pass(absence)

				joiner := w.start()
				vacated, err := joiner.Hold(names, "laptop", joiner.label(false))
				w.must(err)
				unused, err := joiner.Hold(names, "desktop", joiner.label(false))
				w.must(err)
				w.link(joiner, witness)
				w.pass(settled)
				if !vacated.Vacated() || unused.Vacated() || vacated.State() != blockchain.ClaimEstablished {
					t.Errorf("vacated: %t and %t; the claim is %s", vacated.Vacated(), unused.Vacated(), vacated.State())
				}
			})
		})
	}
}
