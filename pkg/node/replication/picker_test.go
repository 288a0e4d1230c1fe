package replication

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

func members(count int) (ids []peer.ID) {
	for i := range count {
		ids = append(ids, peer.ID(fmt.Sprintf("%03d", i)))
	}
	return ids
}

func TestANodePicksItsSuccessorAndAFewMore(t *testing.T) {
	live := members(100)
	for i, self := range live {
		open, _ := NewPicker(self).Plan(View{Live: live})
		if len(open) != 1+chords || open[0] != live[(i+1)%len(live)] || slices.Contains(open, self) {
			t.Fatalf("member %d opens %q", i, open)
		}
	}
}

func TestAnUnreachableSuccessorIsPassedOverAndTriedAgain(t *testing.T) {
	live, now := members(100), time.Now()
	k := NewPicker(live[0])
	k.Failed(live[1], now)
	if open, _ := k.Plan(View{Now: now, Live: live}); open[0] != live[2] || slices.Contains(open, live[1]) {
		t.Errorf("it opens %q", open)
	}
	if open, _ := k.Plan(View{Now: now.Add(minPause), Live: live}); open[0] != live[1] {
		t.Errorf("after a pause it opens %q", open)
	}

	// It may be on the other side of a partition that outlasts its lease.
	rest := slices.Delete(slices.Clone(live), 1, 2)
	for _, test := range []struct {
		after time.Duration
		tried bool
	}{{time.Hour, true}, {lostFor + time.Hour, false}} {
		if open, _ := k.Plan(View{Now: now.Add(test.after), Live: rest}); slices.Contains(open, live[1]) != test.tried {
			t.Errorf("after %s it opens %q", test.after, open)
		}
	}
}

func TestStrangersGetABoundedNumberOfStreams(t *testing.T) {
	ids, now := members(111), time.Now()
	view := View{Now: now, Live: ids[:1], Connected: ids[1:51]}
	for i, p := range ids[51:] {
		view.Streams = append(view.Streams, Stream{Peer: p, Since: now.Add(-time.Duration(i) * time.Second)})
	}
	if open, drop := NewPicker(ids[0]).Plan(view); len(open) != maxNewcomers || !slices.Equal(drop, ids[51+maxInbound:]) {
		t.Errorf("it opens %q and drops %q", open, drop)
	}
}

func TestInACrowdTheFirstStreamsCanFinishJoiningAndTheLatestStillGetIn(t *testing.T) {
	ids, now := members(maxInbound+3), time.Now()
	view := View{Now: now, Live: ids[:1]}
	for i, p := range ids[1:] {
		view.Streams = append(view.Streams, Stream{Peer: p, Since: now.Add(time.Duration(i-len(ids)) * time.Millisecond)})
	}
	if _, drop := NewPicker(ids[0]).Plan(view); !slices.Equal(drop, []peer.ID{ids[maxJoining+2], ids[maxJoining+1]}) {
		t.Errorf("it drops %q", drop)
	}
}

func TestALiveMemberThatIsNotPickedIsNotTriedAgain(t *testing.T) {
	live, now := members(100), time.Now()
	k := NewPicker(live[0])
	picked, _ := k.Plan(View{Now: now, Live: live})
	hub := live[slices.IndexFunc(live[1:], func(p peer.ID) bool { return !slices.Contains(picked, p) })+1]
	k.Failed(hub, now)
	if open, _ := k.Plan(View{Now: now.Add(time.Second), Live: live}); !slices.Equal(open, picked) {
		t.Errorf("it opens %q", open)
	}
}

func TestAStreamIsKeptUntilThoseThatReplaceItAreOpen(t *testing.T) {
	now := time.Now()
	k, view := NewPicker("000"), View{Now: now, Live: members(100), Streams: []Stream{{Peer: "hub", Ours: true, Since: now.Add(-minTenure)}}}
	open, drop := k.Plan(view)
	if drop != nil {
		t.Errorf("at first it drops %q", drop)
	}
	for _, p := range open {
		view.Streams = append(view.Streams, Stream{Peer: p, Ours: true, Since: now})
	}
	if _, drop = k.Plan(view); !slices.Equal(drop, []peer.ID{"hub"}) {
		t.Errorf("then it drops %q", drop)
	}
}

func TestAHubLeavesRoomForTheStreamsThatNewcomersOpen(t *testing.T) {
	ids, now := members(100), time.Now()
	k, view := NewPicker(ids[0]), View{Now: now, Live: ids[:1]}
	for range 5 {
		view.Connected = ids[1 : len(view.Live)+maxNewcomers]
		open, _ := k.Plan(view)
		for _, p := range open {
			view.Streams = append(view.Streams, Stream{Peer: p, Ours: true, Since: now})
		}
		view.Live = ids[:1+len(view.Streams)]
	}
	if got := len(view.Streams); got != maxOurs || got+maxInbound >= replica.MaxLinks {
		t.Errorf("it has opened %d", got)
	}
}

func TestAJoinerThatWasCutOffReturnsToTheMemberThatItCanReach(t *testing.T) {
	live, now := members(100), time.Now()
	picked, _ := NewPicker(live[0]).Plan(View{Now: now, Live: live})
	hub := live[slices.IndexFunc(live[1:], func(p peer.ID) bool { return !slices.Contains(picked, p) })+1]
	for _, joining := range []bool{true, false} {
		k := NewPicker(live[0])
		k.Failed(hub, now)
		if open, _ := k.Plan(View{Now: now.Add(minPause), Live: live, Connected: []peer.ID{hub}, Joining: joining}); slices.Contains(open, hub) != joining {
			t.Errorf("joining: %v; it opens %q", joining, open)
		}
	}
}
