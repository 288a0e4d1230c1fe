package replication

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestDialsWaitWhileMembersPourInButNotForEver(t *testing.T) {
	var p pace
	start := time.Now()
	for after := time.Duration(0); after <= 2*longestWait; after += time.Second {
		v := View{Now: start.Add(after), Live: members(50 + int(after.Seconds())), Streams: []Stream{{Peer: "hub", Trusted: true}}, Connected: members(1)}
		want := 1 // the one that needs no dial
		if after%longestWait == 0 {
			want = 4
		}
		if got := p.allow(v, members(4)); len(got) != want {
			t.Errorf("with a newcomer each second, after %s it opens %q", after, got)
		}
	}
}

func TestInARushDialsTakeTurns(t *testing.T) {
	start := time.Now()
	for _, test := range []struct {
		name                 string
		before, now, streams int
		quiet, running       time.Duration
		want                 int
	}{
		{"behind a dial", 49, 50, 1, longestLull, time.Second, 0},
		{"behind a dial that hangs", 49, 50, 1, longestLull, dialLead, 1},
		{"without a neighbour", 49, 50, 0, 0, loneLead, 1},
		{"after the rush", 49, 50, 1, rush, time.Second, 4},
		{"among a few", crowd - 1, crowd, 1, longestLull, time.Second, 4},
		{"after a restart", 50, 50, 0, 0, 0, 4},
	} {
		var p pace
		p.allow(View{Now: start, Live: members(test.before)}, nil)
		p.allow(View{Now: start, Live: members(test.now)}, nil)
		now := start.Add(test.quiet)
		v := View{Now: now, Live: members(test.now), Streams: slices.Repeat([]Stream{{Ours: true}}, test.streams), Opening: map[peer.ID]time.Time{"000": now.Add(-test.running)}}
		if got := p.allow(v, members(5)); len(got) != test.want {
			t.Errorf("%s it opens %q", test.name, got)
		}
	}
}

func TestANodeThatOnlyAStrangerHasReachedDoesNotWaitForALull(t *testing.T) {
	var p pace
	now := time.Now()
	p.allow(View{Now: now, Live: members(49)}, nil)
	if got := p.allow(View{Now: now, Live: members(50), Streams: []Stream{{Peer: "stranger"}}}, members(4)); len(got) != 1 {
		t.Errorf("it opens %q", got)
	}
}
