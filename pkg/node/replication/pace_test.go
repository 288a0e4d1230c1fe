package replication

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestDialsWaitForALullButNotForEver(t *testing.T) {
	var p pace
	start, neighbour := time.Now(), []Stream{{Peer: "hub"}}
	mayDial := func(after time.Duration, live int, streams []Stream) bool {
		p.observe(View{Now: start.Add(after), Live: members(live), Streams: streams})
		return p.mayDial(start.Add(after), nil)
	}
	if !mayDial(0, 50, nil) {
		t.Error("a node without neighbours waits")
	}
	for second := 1; second <= int(longestWait.Seconds()); second++ {
		after := time.Duration(second) * time.Second
		if got := mayDial(after, 50+second, neighbour); got != (after == longestWait) {
			t.Errorf("with a newcomer each second, after %s it may dial: %v", after, got)
		}
	}
	if mayDial(longestWait+longestLull/2, 70, neighbour) || !mayDial(longestWait+longestLull, 70, neighbour) {
		t.Error("it does not dial at the end of the lull")
	}
}

func TestInARushDialsTakeTurns(t *testing.T) {
	start := time.Now()
	for _, test := range []struct {
		name           string
		members        int
		after, running time.Duration
		may            bool
	}{
		{"in a rush", 50, time.Second, time.Second, false},
		{"behind a dial that hangs", 50, time.Second, dialLead, true},
		{"after the rush", 50, rush, time.Second, true},
		{"among a few", crowd, time.Second, time.Second, true},
	} {
		var p pace
		p.observe(View{Now: start, Live: members(test.members)})
		now := start.Add(test.after)
		p.observe(View{Now: now, Live: members(test.members)})
		if got := p.mayDial(now, map[peer.ID]time.Time{"other": now.Add(-test.running)}); got != test.may {
			t.Errorf("%s it may dial: %v", test.name, got)
		}
	}
}
