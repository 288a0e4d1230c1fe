package replica_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/sim"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	lease = 10 * time.Second
	day   = 24 * time.Hour
)

func note(key int) entry.Name { return entry.Name{Bucket: "notes", Key: fmt.Sprint(key)} }
func lock(key int) entry.Name { return entry.Name{Bucket: "locks", Key: fmt.Sprint(key)} }

// start returns a world whose nodes have found each other.
func start(count int, change func(*replica.Limits)) *sim.World {
	return startIn(merge.Enforce, count, change)
}

func startIn(mode merge.Mode, count int, change func(*replica.Limits)) *sim.World {
	w, limits := sim.NewWorld(1), replica.DefaultLimits()
	if w.Discovery = 5 * time.Second; change != nil {
		change(&limits)
	}
	for range count {
		w.Add(replica.Config{
			Mode: mode, Lease: lease, Limits: limits,
			Policies: policy.Registry{"locks": {Owned: true, Expiry: policy.Liveness, Reclaimable: true}},
		}).Start()
	}
	w.Run(lease)
	return w
}

func put(n *sim.Node, name entry.Name) error { return n.Write(replica.Write{Name: name, Value: `1`}) }

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantHeld(t *testing.T, w *sim.World, name entry.Name, want bool) {
	t.Helper()
	for _, n := range w.Nodes {
		if n.Running() && (n.Core.KeyState(name).Holder() != nil) != want {
			t.Fatalf("%s has %s as %q", n.Name, name, w.Describe(n.Core.KeyState(name)))
		}
	}
}

// push has one node send entries to another, and waits for them to spread.
func push(w *sim.World, from, to *sim.Node, entries ...entry.Entry) {
	m := protocol.Sync{Push: &protocol.Push{}}
	for _, e := range entries {
		m.Push.Offers = append(m.Push.Offers, protocol.Offer{Entry: protocol.Entry(e)})
	}
	from.Connect(to)
	from.Send(to, m)
	w.Run(time.Second)
}

func signed(w *sim.World, as entry.Signer, name entry.Name) entry.Entry {
	return entry.Entry{Bucket: name.Bucket, Key: name.Key, Value: `1`, Version: uint64(w.Wall().UnixNano())}.SignedBy(as)
}

func TestWhatWasMissedComesByNumberAndOnlyAsItsLatestWrite(t *testing.T) {
	w := start(2, nil)
	writer, absent := w.Nodes[0], w.Nodes[1]
	check(t, put(writer, note(0)))
	w.Run(time.Second)
	absent.Kill()
	for i := range 50 {
		check(t, writer.Write(replica.Write{Name: note(1), Value: entry.Data(fmt.Sprint(i))}))
	}
	var fetched []entry.Data
	w.Tap = func(_, to *sim.Node, messages []protocol.Sync) {
		for _, m := range messages {
			if m.Ask != nil && to == writer && len(m.Ask.Branches)+len(m.Ask.Entries) > 0 {
				t.Errorf("it walks the tree: %+v", m.Ask)
			}
			if m.Answer != nil && to == absent {
				for _, o := range m.Answer.Offers {
					fetched = append(fetched, o.Value)
				}
			}
		}
	}
	absent.Start() // with the vector clock that it stored
	w.Run(lease)
	if len(fetched) != 1 || fetched[0] != "49" {
		t.Errorf("it fetched %v", fetched)
	}
	origin := protocol.Origin{Peer: writer.ID, Epoch: writer.Core.Meta().Epoch}
	if seen := absent.Core.Vector()[origin]; seen != 51 {
		t.Errorf("its vector clock is at %d of 51 events", seen)
	}
}

func TestAnOwnersLimits(t *testing.T) {
	w := start(2, func(l *replica.Limits) { l.Owner = replica.Size{Entries: 10, Bytes: 1000} })
	a, b := w.Nodes[0], w.Nodes[1]
	large := replica.Write{Name: note(0), Value: entry.Data(strings.Repeat("1", 1000))}
	if err := a.Write(large); !errors.Is(err, merge.OverLimit) || !strings.Contains(err.Error(), "1000 bytes") {
		t.Errorf("too many bytes: %v", err)
	}
	for i := range 10 {
		check(t, put(a, note(i)))
	}
	if err := put(a, note(10)); !errors.Is(err, merge.OverLimit) || !strings.Contains(err.Error(), "10 entries") {
		t.Errorf("too many entries: %v", err)
	}
	w.Run(time.Second)
	push(w, a, b, signed(w, a.Config.Signer, note(10)))
	wantHeld(t, w, note(10), false)
	check(t, a.Write(replica.Write{Name: note(0), Value: `2`}, replica.Write{Name: note(1), Delete: true}), put(b, note(10)))
}

func TestTheRateLimitRefusesLocalWritesAndOnlyDelaysAPeers(t *testing.T) {
	w := start(2, func(l *replica.Limits) { l.Owner.Entries, l.Rate = 5, 1 })
	a, b := w.Nodes[0], w.Nodes[1]
	b.Kill()
	b.Config.Limits.Rate = 0.1
	b.Start()
	w.Run(lease)
	written := 0
	write := func() error { return a.Write(replica.Write{Name: note(0), Value: entry.Data(fmt.Sprint(written))}) }
	for ; written < 100 && write() == nil; written++ {
		w.Run(3 * w.Latency)
	}
	if err := write(); written != 11 || !errors.Is(err, merge.TooFast) {
		t.Fatalf("after %d writes: %v", written, err)
	}
	w.Run(2 * time.Second)
	check(t, write())
	value := func(n *sim.Node) entry.Data { return n.Core.KeyState(note(0)).Holder().Value }
	if w.Run(time.Second); value(b) == value(a) {
		t.Error("the peer has taken writes beyond its limit")
	}
	if w.Run(2 * replica.RootInterval); value(b) != value(a) {
		t.Errorf("the peer stays at %s", value(b))
	}
}

func TestManyIdentitiesCannotFillTheLedgerOrStopAMember(t *testing.T) {
	w := start(2, func(l *replica.Limits) { l.Total.Entries, l.Reserve.Entries, l.Members = 200, 5, 10 })
	liar, victim := w.Nodes[0], w.Nodes[1]
	for i := range 4 {
		var junk []entry.Entry
		for k := range 100 {
			junk = append(junk, signed(w, w.NewSigner(), note(100*i+k)), signed(w, w.NewSigner(), lock(100*i+k)))
		}
		push(w, liar, victim, junk...)
	}
	if kept := len(victim.Disk.KeyStates); kept < 100 || kept > 200 {
		t.Errorf("%d keys are stored", kept)
	}
	for i := range 5 {
		check(t, put(victim, lock(-1-i)))
	}
	if err := put(victim, lock(-6)); !errors.Is(err, merge.OverLimit) || !strings.Contains(err.Error(), "the ledger is full") {
		t.Errorf("past its reserve: %v", err)
	}
}

// floodWithHeartbeats has the victim hear of so many made-up members, each with the longest lease.
func floodWithHeartbeats(w *sim.World, liar, victim *sim.Node, members int) {
	flood := &protocol.Gossip{}
	for range members {
		sybil := w.NewSigner()
		beat := protocol.Heartbeat{Owner: sybil.ID(), Counter: 1, Lease: uint32(day / time.Second)}
		beat.Sig = sybil.Sign(beat.SignedBytes(protocol.NetworkID{}))
		flood.Beats = append(flood.Beats, beat)
	}
	liar.Send(victim, protocol.Sync{Gossip: flood})
	w.Run(time.Second)
}

func TestThrowawayHeartbeatsCannotKeepANewcomerOut(t *testing.T) {
	w := start(2, func(l *replica.Limits) { l.Members = 10 })
	liar, victim := w.Nodes[0], w.Nodes[1]
	floodWithHeartbeats(w, liar, victim, 20)

	newcomer := w.Add(victim.Config)
	newcomer.Start()
	newcomer.Connect(victim)
	check(t, put(newcomer, lock(0)))
	w.Run(time.Second)
	if live := len(victim.Core.Live()); victim.Core.Life(newcomer.ID) != merge.Live || victim.Core.KeyState(lock(0)).Holder() == nil || live != 11 {
		t.Errorf("the newcomer is %s among %d, and its key is %q", victim.Core.Life(newcomer.ID), live, w.Describe(victim.Core.KeyState(lock(0))))
	}
}

func TestANewcomerHasItsReserveInALedgerThatAFloodHasFilled(t *testing.T) {
	w := start(2, func(l *replica.Limits) { l.Total.Entries, l.Reserve.Entries = 200, 5 })
	liar, victim := w.Nodes[0], w.Nodes[1]
	var junk []entry.Entry
	for i := range 200 {
		junk = append(junk, signed(w, w.NewSigner(), note(i)))
	}
	push(w, liar, victim, junk...)
	floodWithHeartbeats(w, liar, victim, 7) // for five seats: as under the default limits, those reach into the later half of the roster

	newcomer := w.Add(victim.Config)
	newcomer.Start()
	check(t, put(newcomer, lock(0)))
	newcomer.Connect(victim)
	w.Run(time.Second)
	if victim.Core.KeyState(lock(0)).Holder() == nil {
		t.Error("the newcomer's first key is refused")
	}
}

func TestAnOwnerThatHadToMakeRoomIsStillReaped(t *testing.T) {
	w := start(2, func(l *replica.Limits) { l.Members, l.Retention = 4, time.Minute })
	liar, victim := w.Nodes[0], w.Nodes[1]
	var entries []entry.Entry
	for i := range 3 {
		entries = append(entries, signed(w, w.NewSigner(), lock(i)))
	}
	push(w, liar, victim, entries...)
	liar.Kill()
	newcomer := w.NewSigner().ID()
	hear := func() { check(t, victim.Step(func() error { victim.Core.Heard(newcomer); return nil })) }
	hear()
	if _, followed := victim.Core.Member(entries[2].Owner); followed || victim.Core.KeyState(lock(2)).Holder() == nil {
		t.Fatal("the latest arrival has not made room, or has lost its key by that")
	}
	for range 6 * lease / time.Second {
		hear() // or it would take itself for cut off
		w.Run(time.Second)
	}
	wantHeld(t, w, lock(2), false)
}

func TestStrangersCannotPileRecordsOnAHeldKey(t *testing.T) {
	w := start(2, nil)
	liar, owner := w.Nodes[0], w.Nodes[1]
	check(t, put(owner, lock(0)))
	w.Run(lease)
	var offers []protocol.Offer
	for i := range 200 {
		sybil := w.NewSigner()
		e := signed(w, sybil, lock(0))
		if i%2 == 0 {
			e.Version = 1
			offers = append(offers, protocol.Offer{Entry: protocol.Entry(e.SignedBy(sybil)), Hint: protocol.HintSettled})
		}
		e.Value, e.Deleted, e.Version = "", true, 2
		offers = append(offers, protocol.Offer{Entry: protocol.Entry(e.SignedBy(sybil))})
	}
	liar.Send(owner, protocol.Sync{Push: &protocol.Push{Offers: offers}})
	w.Run(time.Second)
	if records := len(owner.Core.KeyState(lock(0))); records != 64 {
		t.Errorf("the key has %d records", records)
	}
	check(t, owner.Release(lock(0)), put(owner, lock(0)))
}

func TestAFullDiskAcknowledgesNothing(t *testing.T) {
	w := start(2, nil)
	full, peer := w.Nodes[0], w.Nodes[1]
	full.DiskFull = true
	if err := put(full, note(0)); !errors.Is(err, sim.ErrDiskFull) {
		t.Fatalf("a local write: %v", err)
	}
	check(t, put(peer, note(1)))
	w.Run(time.Second)
	wantHeld(t, w, note(0), false)
	wantHeld(t, w, note(1), true)
	if peer.Core.Delivered() || full.Core.StoreFailure() == nil {
		t.Error("the peer's write counts as stored")
	}

	full.DiskFull = false
	w.Run(lease)
	if !peer.Core.Delivered() || len(full.Disk.KeyStates) != 1 {
		t.Errorf("with room again, %d keys are stored", len(full.Disk.KeyStates))
	}
}

func TestADeadOwnersRecordsAreCollectedAndCannotBeReplayed(t *testing.T) {
	w := start(3, func(l *replica.Limits) { l.Retention = time.Minute })
	owner, a, b := w.Nodes[0], w.Nodes[1], w.Nodes[2]
	var beats []protocol.Heartbeat
	a.Hear = func(m protocol.Sync) {
		if m.Gossip != nil {
			beats = append(beats, m.Gossip.Beats...)
		}
	}
	check(t, put(owner, lock(0)))
	old := owner.Core.KeyState(lock(0)).Holder().Entry
	w.Run(lease)
	owner.Kill()
	w.Run(3 * lease)
	if wantHeld(t, w, lock(0), false); len(b.Disk.KeyStates) != 1 {
		t.Fatal("the tombstone has gone early")
	}
	w.Run(time.Minute)
	if len(a.Disk.KeyStates)+len(b.Disk.KeyStates) != 0 {
		t.Fatalf("%q is still stored", w.Describe(b.Core.KeyState(lock(0))))
	}

	b.Kill()
	b.Start()
	w.Run(lease)
	a.Send(b, protocol.Sync{Gossip: &protocol.Gossip{Beats: beats}})
	push(w, a, b, old)
	wantHeld(t, w, lock(0), false)
}

func TestAnOldStoreBringsBackNothingThatWasCollected(t *testing.T) {
	w := start(3, func(l *replica.Limits) { l.Retention, l.Horizon = time.Minute, time.Minute })
	away, a := w.Nodes[0], w.Nodes[1]
	check(t, put(away, note(0)), put(away, note(1)))
	w.Run(2 * replica.RootInterval)
	away.Side = 1
	check(t, put(away, note(2)))
	away.Kill()
	check(t, a.Write(replica.Write{Name: note(0), Delete: true}))
	if w.Run(3 * time.Minute); len(a.Core.KeyState(note(0))) > 0 {
		t.Fatal("the tombstone is not collected")
	}

	away.Side = 0
	away.Start()
	w.Run(time.Minute)
	wantHeld(t, w, note(0), false)
	wantHeld(t, w, note(1), true)
	wantHeld(t, w, note(2), true) // which it wrote meanwhile
}

func TestANodeWithAWrongClockJoinsWritesAndSaysSo(t *testing.T) {
	for _, skew := range []time.Duration{-day, 3 * day, -60 * 365 * day} {
		w := start(4, nil)
		wrong, right := w.Nodes[0], w.Nodes[1]
		check(t, put(right, note(0)))
		wrong.Kill()
		wrong.Skew, wrong.Disk = skew, replica.State{}
		wrong.Start()
		check(t, wrong.Hold(lock(0), `1`))
		w.Run(time.Minute)
		check(t, wrong.Write(replica.Write{Name: note(0), Delete: true}))
		w.Run(time.Second)

		wantHeld(t, w, lock(0), true)
		wantHeld(t, w, note(0), false)
		if got, others := wrong.Core.Faults().Skew, right.Core.Faults().Skew; (got-skew).Abs() > 2*time.Second || others.Abs() > 2*time.Second {
			t.Errorf("a clock that is off by %s is reported as %s, and a right one as %s", skew, got, others)
		}
	}
}

func TestNeighboursWhoseClocksAreBehindCannotMakeANodeForget(t *testing.T) {
	w := start(4, nil)
	unset, owner := w.Nodes[0], w.Nodes[1]
	for _, n := range w.Nodes[1:] {
		unset.Connect(n)
	}
	check(t, put(owner, lock(0)))
	w.Run(lease)
	unset.Skew, w.Nodes[2].Skew, w.Nodes[3].Skew = -60*365*day, -5*day, -5*day
	unset.Observe = func(replica.Output) {
		if unset.Core.KeyState(lock(0)).Holder() == nil {
			t.Fatalf("at %s it has dropped a live owner's key", w.Now)
		}
	}
	w.Run(2 * replica.RootInterval)
	check(t, put(owner, note(0))) // which the others take for the future, so that repair gets stuck
	w.Run(4 * replica.RootInterval)
}

func TestAnOwnerThatWasAwayYieldsWhatWasTakenAndKeepsTheRest(t *testing.T) {
	const away = 4 * lease
	for name, leave := range map[string]func(*sim.World, *sim.Node){
		"killed": func(w *sim.World, n *sim.Node) { n.Kill(); w.After(away, n.Start) },
		"frozen": func(_ *sim.World, n *sim.Node) { n.Freeze(away) },
	} {
		w := start(3, nil)
		owner, heir := w.Nodes[0], w.Nodes[1]
		check(t, owner.Hold(lock(0), `1`), owner.Hold(lock(1), `1`))
		w.Run(2 * lease)
		check(t, heir.Hold(lock(0), `2`))
		leave(w, owner)
		w.Run(away + 2*lease)
		for _, n := range w.Nodes {
			taken, kept := n.Core.KeyState(lock(0)), n.Core.KeyState(lock(1))
			if taken.Holder().Owner != heir.ID || len(taken.Rivals()) > 0 || kept.Holder() == nil || kept.Holder().Standing != merge.Established {
				t.Errorf("%s: %s has %s and %s", name, n.Name, w.Describe(taken), w.Describe(kept))
			}
		}
	}
}

func TestAQuickRestartAfterACrashLeavesAClaimEstablished(t *testing.T) {
	w := start(2, nil)
	owner := w.Nodes[0]
	check(t, owner.Hold(lock(0), `1`))
	w.Run(10 * lease)
	owner.Kill()
	w.Run(lease / 2)
	if owner.Start(); owner.Core.KeyState(lock(0)).Holder().Standing != merge.Established {
		t.Errorf("it has %s", w.Describe(owner.Core.KeyState(lock(0))))
	}
}

func TestLostHeartbeatsAloneDropNoRoute(t *testing.T) {
	w := start(2, nil)
	owner, witness := w.Nodes[0], w.Nodes[1]
	witness.Observe = func(replica.Output) {
		if life := witness.Core.Life(owner.ID); life != merge.Live {
			t.Fatalf("at %s the owner is %s", w.Now, life)
		}
	}
	owner.Say = func(m *protocol.Sync) bool { return m.Gossip == nil }
	w.Run(10 * lease)
}

func TestANewLeaseReachesANeighbourThatHasPrunedUs(t *testing.T) {
	w := start(2, func(*replica.Limits) {})
	owner, other := w.Nodes[0], w.Nodes[1]
	setLease := func(lease time.Duration) {
		check(t, owner.Step(func() error { owner.Core.SetLease(lease); return nil }))
		w.Run(3 * time.Second)
	}
	setLease(time.Hour)
	other.Send(owner, protocol.Sync{Gossip: &protocol.Gossip{Prunes: []peer.ID{owner.ID}}})
	w.Run(time.Second)
	setLease(time.Minute)
	if m, _ := other.Core.Member(owner.ID); m.Lease != time.Minute {
		t.Errorf("the neighbour has a lease of %v", m.Lease)
	}
}

func TestANewLeaseIsPublishedWithinATick(t *testing.T) {
	w := start(2, func(*replica.Limits) {})
	owner, other := w.Nodes[0], w.Nodes[1]
	for _, lease := range []time.Duration{time.Hour, time.Minute} {
		check(t, owner.Step(func() error { owner.Core.SetLease(lease); return nil }))
		w.Run(2 * replica.TickInterval)
		if m, _ := other.Core.Member(owner.ID); m.Lease != lease {
			t.Errorf("the neighbour has a lease of %v, want %v", m.Lease, lease)
		}
	}
}

func TestAReconnectionDoesNotPruneTheOnlyLink(t *testing.T) {
	w := start(2, nil)
	owner, other := w.Nodes[0], w.Nodes[1]
	w.Tap = func(from, _ *sim.Node, messages []protocol.Sync) {
		for _, m := range messages {
			if m.Gossip != nil && len(m.Gossip.Prunes) > 0 {
				t.Errorf("%s prunes its only link", from.Name)
			}
		}
	}
	owner.HangUp(other)
	w.Run(3 * w.Latency)
	owner.Connect(other) // and greets it with a heartbeat that it has
	if w.Run(lease); len(other.Neighbours()) != 1 {
		t.Fatal("they have not met again")
	}
}

func TestAWriteOvertakesAnotherOwnersBulk(t *testing.T) {
	const bulk, inFlight = 16_000, 5 * 2048 // a full window of pushes, and the one that has the write
	w := start(2, nil)
	relay, slow, writer := w.Nodes[0], w.Nodes[1], w.NewSigner()
	slow.Freeze(time.Second)
	check(t, relay.Step(func() error {
		for i := range bulk {
			relay.Core.Import(writer.ID(), signed(w, writer, note(i)))
		}
		return nil
	}), put(relay, note(-1)))
	var place int
	slow.Observe = func(replica.Output) {
		if place == 0 && slow.Core.KeyState(note(-1)) != nil {
			place = slow.Core.Count()
		}
	}
	if w.Run(3 * time.Second); place == 0 || place > inFlight || slow.Core.Count() != bulk+1 {
		t.Errorf("the write came with the first %d, and %d of %d have arrived", place, slow.Core.Count(), bulk+1)
	}
}

func TestAClaimThatIsAmendedAsItLosesLeavesNoConflict(t *testing.T) {
	for _, nodes := range []int{2, 4} {
		amendWhileLosing(t, start(nodes, nil))
	}
}

func amendWhileLosing(t *testing.T, w *sim.World) {
	first, second := w.Nodes[0], w.Nodes[1]
	check(t, put(first, lock(0)))
	w.Run(time.Millisecond)
	check(t, put(second, lock(0)))
	w.Run(time.Millisecond)
	check(t, first.Write(replica.Write{Name: lock(0), Value: `2`})) // waits for the first push's acknowledgement
	w.Run(2 * replica.RootInterval)
	for _, n := range w.Nodes {
		if keyState := n.Core.KeyState(lock(0)); len(keyState.Rivals()) > 0 || keyState.Holder().Owner != second.ID {
			t.Errorf("%s has %s", n.Name, w.Describe(keyState))
		}
	}
}

// FuzzReceive gives any frame to a replica that is in the middle of a repair.
// No frame may crash it, or touch what it owns.
func FuzzReceive(f *testing.F) {
	setUp := func(tap func(_, _ *sim.Node, messages []protocol.Sync)) *sim.World {
		w := start(2, nil)
		w.Tap = tap
		_, _ = put(w.Nodes[0], lock(0)), put(w.Nodes[1], note(0))
		w.Run(lease / 2)
		w.Nodes[1].Send(w.Nodes[0], protocol.Sync{Root: &protocol.Root{Hash: protocol.Hash{1}}})
		w.Run(w.Latency)
		return w
	}
	setUp(func(_, _ *sim.Node, messages []protocol.Sync) {
		for _, m := range messages {
			var frame bytes.Buffer
			_ = protocol.WriteSync(&frame, m)
			f.Add(frame.Bytes()[4:])
		}
	}).Run(time.Second)
	f.Add([]byte(`{"ask":{"id":1,"entries":["","ff"],"after":""}}`))
	f.Add([]byte(`{"answer":{"id":1,"branches":[{"children":["",""]}],"more":true}}`))

	f.Fuzz(func(t *testing.T, body []byte) {
		size := len(body)
		m, err := protocol.ReadSync(bytes.NewReader(append([]byte{byte(size >> 24), byte(size >> 16), byte(size >> 8), byte(size)}, body...)))
		if err != nil {
			return
		}
		w := setUp(nil)
		owner := w.Nodes[0]
		_ = owner.Step(func() error { owner.Core.Receive(w.Nodes[1].ID, m); return nil })
		w.Run(time.Second)
		if holder := owner.Core.KeyState(lock(0)).Holder(); holder == nil || holder.Owner != owner.ID || holder.Value != `1` {
			t.Fatalf("its key is now %s", w.Describe(owner.Core.KeyState(lock(0))))
		}
	})
}

func TestTheLeaseThatAStartGrantsIsNoEvidence(t *testing.T) {
	w := start(2, nil)
	watcher, gone := w.Nodes[0], w.Nodes[1]
	check(t, put(gone, lock(0)))
	w.Run(lease / 2)
	gone.Kill()
	w.Run(lease / 2)
	if since, heard := watcher.Core.SinceEvidence(gone.ID); !heard || since < lease/2-time.Second || since > lease {
		t.Errorf("heard %v, %s ago", heard, since)
	}
	watcher.Kill()
	watcher.Start()
	w.Run(time.Second)
	if _, heard := watcher.Core.SinceEvidence(gone.ID); heard || watcher.Core.Life(gone.ID) != merge.Live {
		t.Errorf("after a restart: heard %v, and %s", heard, watcher.Core.Life(gone.ID))
	}
}
