package replication

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// A lull is a time without newcomers: shortestLull, and lullEach for each member.
	shortestLull, lullEach, longestLull = time.Second, 100 * time.Millisecond, 6 * time.Second
	// longestWait is when a node dials its picks although no lull has come.
	longestWait = 20 * time.Second
	// For rush after the last arrival in a network of more than crowd, a dial
	// starts only when the one before has ended or run for dialLead.
	crowd, rush, dialLead = 8, 20 * time.Second, 4 * time.Second
)

// pace holds back the dials for neighbours while members pour in. Each newcomer
// changes the picks, so early handshakes are wasted, and they delay the ones that
// let the newcomers in. A node without any neighbour does not wait for a lull.
type pace struct {
	members int       // the live ones, at the last plan
	grown   time.Time // when that last rose
	picked  time.Time // of the last plan that had no reason to wait
}

func (p *pace) observe(v View) {
	if len(v.Live) > p.members {
		p.grown = v.Now
	}
	p.members = len(v.Live)
	lull := min(shortestLull+time.Duration(p.members)*lullEach, longestLull)
	if len(v.Streams) == 0 || v.Now.Sub(p.grown) >= lull || v.Now.Sub(p.picked) >= longestWait {
		p.picked = v.Now
	}
}

// mayDial reports whether a dial may start beside those that began at these times.
func (p *pace) mayDial(now time.Time, running map[peer.ID]time.Time) bool {
	for _, since := range running {
		if p.members > crowd && now.Sub(p.grown) < rush && now.Sub(since) < dialLead {
			return false
		}
	}
	return p.picked.Equal(now)
}
