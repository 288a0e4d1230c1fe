package replica_test

import (
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/sim"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// These tests are about an owner whose clock or store misleads it about its own past.

func wantOneRoot(t *testing.T, w *sim.World, name entry.Name) {
	t.Helper()
	first, _ := w.Nodes[0].Core.Root()
	for _, n := range w.Nodes {
		if root, _ := n.Core.Root(); root != first {
			t.Errorf("%s has %s, and %s has %s", n.Name, w.Describe(n.Core.KeyState(name)), w.Nodes[0].Name, w.Describe(w.Nodes[0].Core.KeyState(name)))
		}
	}
}

func TestSettingTheClockForwardIsNoAbsence(t *testing.T) {
	w := start(2, nil)
	owner := w.Nodes[0]
	check(t, owner.Hold(lock(0), `1`))
	w.Run(lease)
	owner.Skew = day
	check(t, owner.Step(func() error { return nil }))
	if keyState := owner.Core.KeyState(lock(0)); keyState.Holder().Standing != merge.Established {
		t.Errorf("it has %s", w.Describe(keyState))
	}
}

func TestADeletionMadeWhileTheClockRanAheadStays(t *testing.T) {
	w := start(3, nil)
	owner := w.Nodes[0]
	check(t, put(owner, lock(0)))
	w.Run(lease)
	deleted := owner.Core.KeyState(lock(0)).Holder().Entry
	owner.Skew = 3 * day
	check(t, owner.Write(replica.Write{Name: lock(0), Delete: true}))
	owner.Skew = 0
	push(w, w.Nodes[1], owner, deleted)
	w.Run(3 * replica.RootInterval)
	wantHeld(t, w, lock(0), false)
}

func TestAWithdrawalThatIsSignedAgainDeletesNobodyElsesClaim(t *testing.T) {
	w := startIn(merge.Observe, 3, nil)
	loser, holder := w.Nodes[0], w.Nodes[1]
	check(t, put(loser, lock(0)))
	w.Run(lease)
	check(t, put(holder, lock(0)))
	w.Run(lease)
	loser.Kill() // so that it has no neighbour's time to go by
	loser.Skew = 3 * day
	loser.Start()
	check(t, loser.Release(lock(0)), put(loser, lock(1))) // the others refuse that claim, which has it sign both again
	future := loser.Core.KeyState(lock(0)).Of(loser.ID).Version
	loser.Skew = 0
	for _, n := range w.Nodes {
		n.Observe = func(replica.Output) { wantHolder(t, w, lock(0), holder, n) }
	}
	w.Run(3 * replica.RootInterval)
	if own := loser.Core.KeyState(lock(0)).Of(loser.ID); !own.Deleted || own.Version >= future {
		t.Errorf("the withdrawal was not signed again: %s", w.Describe(loser.Core.KeyState(lock(0))))
	}
}

func TestAReapersTombstoneEndsAClaimThatTheReaperForgot(t *testing.T) {
	w := start(2, nil)
	reaper, holder := w.Nodes[0], w.Nodes[1]
	forgotten := protocol.Offer{Entry: protocol.Entry(signed(w, reaper.Config.Signer, lock(0))), Hint: protocol.HintRival}
	w.Run(time.Second)
	tombstone := entry.Entry{Bucket: "locks", Key: "0", Deleted: true, Version: uint64(w.Wall().UnixNano())}.SignedBy(reaper.Config.Signer)
	w.Run(time.Second)
	check(t, put(holder, lock(0)))
	w.Run(lease)

	// Each learns of one of the two, and keeps it to itself.
	take := func(n, from *sim.Node, o protocol.Offer) {
		check(t, n.Step(func() error {
			n.Core.Receive(from.ID, protocol.Sync{Push: &protocol.Push{Offers: []protocol.Offer{o}}})
			return nil
		}))
	}
	take(reaper, holder, protocol.Offer{Entry: protocol.Entry(tombstone), Hint: protocol.HintReaps})
	take(holder, reaper, forgotten)
	if len(holder.Core.KeyState(lock(0)).Rivals()) != 1 {
		t.Fatalf("the holder has %s", w.Describe(holder.Core.KeyState(lock(0))))
	}
	w.Run(3 * replica.RootInterval)
	wantOneRoot(t, w, lock(0))
}
