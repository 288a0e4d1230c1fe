package replica_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/sim"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// vouch has a liar say that its own claim to a key is established.
func vouch(w *sim.World, liar, to *sim.Node, name entry.Name) {
	offer := protocol.Offer{Entry: protocol.Entry(signed(w, liar.Config.Signer, name)), Hint: protocol.HintSettled}
	liar.Connect(to)
	liar.Send(to, protocol.Sync{Push: &protocol.Push{Offers: []protocol.Offer{offer}}})
	w.Run(time.Second)
}

func holds(n, owner *sim.Node, name entry.Name) bool {
	holder := n.Core.KeyState(name).Holder()
	return holder != nil && holder.Owner == owner.ID
}

func wantHolder(t *testing.T, w *sim.World, name entry.Name, owner *sim.Node, on ...*sim.Node) {
	t.Helper()
	for _, n := range on {
		if !holds(n, owner, name) {
			t.Errorf("%s has %s as %q, and not as %s's", n.Name, name, w.Describe(n.Core.KeyState(name)), owner.Name)
		}
	}
}

func TestOurOwnAbsenceGivesNobodyALiveOwnersKey(t *testing.T) {
	for name, leave := range map[string]func(victim, liar *sim.Node){
		"cut off":               func(victim, _ *sim.Node) { victim.Side = 1 },
		"cut off with the liar": func(victim, liar *sim.Node) { victim.Side, liar.Side = 1, 1 },
		"restarted beside the liar": func(victim, liar *sim.Node) {
			victim.Side, liar.Side = 1, 1
			victim.Kill()
			victim.Start()
		},
		"woken beside the liar": func(victim, liar *sim.Node) { victim.Side, liar.Side = 1, 1; victim.Freeze(2 * lease) },
	} {
		for _, away := range []time.Duration{10 * lease, 100 * lease} {
			for _, liarLease := range []time.Duration{replica.MinLease, replica.MaxLease} {
				t.Run(fmt.Sprint(name, " for ", away, ", lease ", liarLease), func(t *testing.T) {
					w := start(5, func(l *replica.Limits) { l.Retention = time.Minute })
					owner, victim, liar := w.Nodes[0], w.Nodes[1], w.Nodes[2]
					check(t, liar.Step(func() error { liar.Core.SetLease(liarLease); return nil }))
					for _, n := range w.Nodes {
						check(t, put(n, entry.Name{Bucket: "locks", Key: n.Name}))
					}
					check(t, put(owner, lock(0)))
					w.Run(lease)
					vouch(w, liar, victim, lock(0))

					leave(victim, liar)
					if w.Run(away); away == 10*lease {
						wantHolder(t, w, lock(0), owner, victim)
					}
					victim.Side, liar.Side = 0, 0
					vouch(w, liar, victim, lock(0))
					w.Run(2 * replica.RootInterval)
					wantHolder(t, w, lock(0), owner, owner, victim, w.Nodes[3], w.Nodes[4])
				})
			}
		}
	}
}

func TestInANetworkOfTwoAnOwnerIsReapedAndGetsItsKeyBackIfItRanAllAlong(t *testing.T) {
	for _, ran := range []bool{true, false} {
		w := start(2, nil)
		owner, witness := w.Nodes[0], w.Nodes[1]
		check(t, put(owner, lock(0)))
		w.Run(lease)
		if owner.Side = 1; !ran {
			owner.Kill()
		}
		if w.Run(3 * lease); witness.Core.KeyState(lock(0)).Holder() != nil {
			t.Fatal("the owner is not reaped")
		}
		heir := w.Add(witness.Config)
		heir.Start()
		check(t, put(heir, lock(0)))
		w.Run(2 * lease)
		wantHolder(t, w, lock(0), heir, witness)

		want := owner
		if owner.Side = 0; !ran {
			owner.Start()
			want = heir
		}
		w.Run(2 * replica.RootInterval)
		wantHolder(t, w, lock(0), want, owner, witness)
	}
}

func TestTheLastMemberReapsAllTheOthersInTheEnd(t *testing.T) {
	w := start(4, nil)
	check(t, put(w.Nodes[1], lock(0)))
	w.Run(lease)
	for _, n := range w.Nodes[1:] {
		n.Kill()
	}
	w.Run(18 * lease)
	wantHeld(t, w, lock(0), false)
}

func restore(n *sim.Node, backup replica.State) {
	n.Kill()
	n.Disk = backup
	n.Start()
}

// forbidVouching fails the test if a node says that its own claim is established.
func forbidVouching(t *testing.T, n *sim.Node, name entry.Name) {
	n.Say = func(m *protocol.Sync) bool {
		var offers []protocol.Offer
		if m.Push != nil {
			offers = m.Push.Offers
		} else if m.Answer != nil {
			offers = m.Answer.Offers
		}
		for _, o := range offers {
			if o.Owner == n.ID && entry.Entry(o.Entry).Name() == name && (o.Hint == protocol.HintSettled || o.Hint == protocol.HintRival) {
				t.Errorf("%s vouches for %s", n.Name, name)
			}
		}
		return true
	}
}

func TestARestoredStoreRevivesNoClaim(t *testing.T) {
	// Each case takes a backup, and then has the key pass from the owner to the heir.
	for name, pass := range map[string]func(w *sim.World, owner, heir *sim.Node) replica.State{
		"released seconds ago": func(w *sim.World, owner, heir *sim.Node) replica.State {
			backup := owner.Backup()
			check(t, owner.Release(lock(0)))
			w.Run(time.Second)
			check(t, put(heir, lock(0)))
			w.Run(3 * time.Second)
			return backup
		},
		"yielded after an absence, in a conflict": func(w *sim.World, owner, heir *sim.Node) replica.State {
			vouch(w, heir, owner, lock(0))
			backup := owner.Backup()
			owner.Kill()
			w.Run(4 * lease)
			owner.Start()
			w.Run(4 * lease)
			return backup
		},
		"yielded after an absence, and the clock restored too": func(w *sim.World, owner, heir *sim.Node) replica.State {
			backup := owner.Backup()
			owner.Kill()
			check(t, heir.Hold(lock(0), `1`))
			w.Run(4 * lease)
			owner.Start()
			w.Run(4 * lease)
			owner.Skew = -8 * lease
			return backup
		},
	} {
		for _, amended := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", amended ", amended), func(t *testing.T) {
				w := start(3, nil)
				owner, heir := w.Nodes[0], w.Nodes[1]
				check(t, put(owner, lock(0)))
				w.Run(lease)
				restore(owner, pass(w, owner, heir))
				if forbidVouching(t, owner, lock(0)); amended {
					check(t, owner.Write(replica.Write{Name: lock(0), Value: `2`}))
				}
				w.Run(5 * replica.RootInterval)
				wantHolder(t, w, lock(0), heir, w.Nodes...)
				if conflicts := heir.Core.Faults().Conflicts; len(conflicts) > 0 {
					t.Errorf("the heir has %s", w.Describe(heir.Core.KeyState(lock(0))))
				}
			})
		}
	}
}

func TestARestoredStoreRevivesNoClaimThatLostItsFirstSeconds(t *testing.T) {
	w := start(3, nil)
	first, second := w.Nodes[0], w.Nodes[1]
	first.Side = 1
	check(t, put(first, lock(0)))
	w.Run(time.Millisecond)
	check(t, put(second, lock(0)))
	w.Run(100 * time.Millisecond)
	backup := second.Backup()
	first.Side = 0
	push(w, first, second, first.Core.KeyState(lock(0)).Holder().Entry)
	w.Run(3 * time.Second)
	wantHolder(t, w, lock(0), first, w.Nodes...)

	restore(second, backup)
	forbidVouching(t, second, lock(0))
	w.Run(5 * replica.RootInterval)
	wantHolder(t, w, lock(0), first, w.Nodes...)
}

func TestAStoreThatIsOlderThanAllTombstonesRevivesNothing(t *testing.T) {
	for _, restored := range []bool{true, false} {
		w := start(3, func(l *replica.Limits) { l.Retention, l.Horizon = time.Minute, time.Minute })
		owner := w.Nodes[0]
		check(t, put(owner, lock(0)), put(owner, lock(1)), owner.Hold(lock(2), `1`), put(owner, note(0)))
		w.Run(3 * time.Second)
		backup := owner.Backup()
		check(t, owner.Release(lock(0)), owner.Write(replica.Write{Name: note(0), Delete: true}))
		w.Run(2 * time.Second)
		owner.Kill()
		if w.Run(4 * time.Minute); restored {
			owner.Disk = backup
		}
		owner.Start()
		w.Run(time.Minute)
		wantHeld(t, w, lock(0), false)
		wantHeld(t, w, note(0), false)
		wantHeld(t, w, lock(1), !restored) // an old copy cannot tell it from the one that was released
		wantHeld(t, w, lock(2), true)
	}
}

func TestACopyThatOutlivesTheTombstonesWhileCutOffRevivesNothing(t *testing.T) {
	for _, restored := range []bool{true, false} {
		w := start(3, func(l *replica.Limits) { l.Retention = time.Minute })
		owner := w.Nodes[0]
		check(t, put(owner, lock(0)), put(owner, lock(1)), owner.Hold(lock(2), `1`))
		w.Run(3 * time.Second)
		backup := owner.Backup()
		check(t, owner.Release(lock(0)))
		w.Run(2 * time.Second)
		if owner.Kill(); restored {
			owner.Disk = backup
		}
		owner.Side = 1
		owner.Start()
		w.Run(4 * time.Minute)
		owner.Side = 0
		w.Run(time.Minute)
		wantHeld(t, w, lock(0), false)
		wantHeld(t, w, lock(1), !restored)
		wantHeld(t, w, lock(2), true)
	}
}

func TestARestoredOwnerThatWasReapedLearnsItsLaterWrite(t *testing.T) {
	w := start(3, nil)
	owner := w.Nodes[0]
	check(t, put(owner, lock(0)))
	w.Run(lease)
	backup := owner.Backup()
	check(t, owner.Write(replica.Write{Name: lock(0), Value: `2`}))
	w.Run(time.Second)
	owner.Kill()
	w.Run(3 * lease)
	restore(owner, backup)
	w.Run(2 * replica.RootInterval)
	for _, n := range w.Nodes {
		if holder := n.Core.KeyState(lock(0)).Holder(); holder == nil || holder.Value != `2` {
			t.Errorf("%s has %s", n.Name, w.Describe(n.Core.KeyState(lock(0))))
		}
	}
}

func TestARestoredStoreReusesNoSequenceNumber(t *testing.T) {
	w := start(2, nil)
	n := w.Nodes[0]
	backup := n.Backup()
	check(t, put(n, note(0)))
	before := *n.Core.KeyState(note(0)).Holder().Stamp
	restore(n, backup)
	check(t, put(n, note(1)))
	if after := n.Core.KeyState(note(1)).Holder().Stamp; after.Epoch == before.Epoch && after.Seq == before.Seq {
		t.Errorf("two events are number %d of one epoch", after.Seq)
	}
}

func TestOnlyAFullRosterIsCalledFull(t *testing.T) {
	w := start(2, func(l *replica.Limits) { l.Members = 3 })
	relay, n, outsider := w.Nodes[0], w.Nodes[1], w.NewSigner()
	n.Config.Permit = func(e entry.Entry) error {
		if e.Owner == outsider.ID() && e.Bucket == protocol.HealthcheckBucket {
			return fmt.Errorf("%s is no member", e.Owner)
		}
		return nil
	}
	restore(n, n.Backup())
	w.Run(lease)
	var last replica.Refusal
	n.Observe = func(out replica.Output) {
		for _, last = range out.Refusals {
		}
	}
	push(w, relay, n, signed(w, outsider, lock(0)))
	if last.Reason != merge.Forbidden || !strings.Contains(last.Detail.Error(), "no member") || n.Core.Faults().MemberLimit != 0 {
		t.Errorf("with room to spare: %+v, %+v", last, n.Core.Faults())
	}
	push(w, relay, n, signed(w, w.NewSigner(), lock(1)), signed(w, w.NewSigner(), lock(2)), signed(w, w.NewSigner(), lock(3)))
	if last.Reason != merge.OverLimit || n.Core.Faults().MemberLimit != 3 {
		t.Errorf("with no room: %+v, %+v", last, n.Core.Faults())
	}
}

func TestAStoreThatWasFullIsNotTakenForAnOldCopy(t *testing.T) {
	w := start(3, func(l *replica.Limits) { l.Retention = time.Minute })
	owner := w.Nodes[0]
	check(t, put(owner, lock(0)))
	w.Run(lease)
	owner.DiskFull = true
	if owner.Release(lock(0)) == nil {
		t.Fatal("a full disk took a release")
	}
	w.Run(2 * time.Minute)
	wantHolder(t, w, lock(0), owner, w.Nodes...)

	owner.Kill()
	owner.DiskFull = false
	owner.Observe = func(replica.Output) {
		if owner.Core.KeyState(lock(0)).Of(owner.ID) == nil {
			t.Fatal("the owner has dropped its entry")
		}
	}
	owner.Start()
	w.Run(2 * lease)
	wantHolder(t, w, lock(0), owner, w.Nodes...)
}

func TestAReplayedReleaseDoesNotUnsettleTheClaimThatFollowedIt(t *testing.T) {
	w := start(2, nil)
	owner, liar := w.Nodes[0], w.Nodes[1]
	check(t, put(owner, lock(0)))
	w.Run(lease)
	liar.Say = func(m *protocol.Sync) bool { return m.Root == nil && m.Answer == nil } // so the owner does not catch up
	owner.Kill()
	owner.Start()
	w.Run(lease)
	check(t, owner.Release(lock(0)))
	tombstone := owner.Core.KeyState(lock(0)).Of(owner.ID).Entry
	check(t, put(owner, lock(0)))
	w.Run(lease)
	owner.Observe = func(replica.Output) {
		if keyState := owner.Core.KeyState(lock(0)); keyState.Of(owner.ID).Standing != merge.Established {
			t.Fatalf("the owner has %s", w.Describe(keyState))
		}
	}
	push(w, liar, owner, tombstone)
}
