package replication

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// Among a handful, every member is picked.
	handful = 2 + chords
	// A lull is a time without newcomers: shortestLull, and lullEach for each member.
	shortestLull, lullEach, longestLull = time.Second, 100 * time.Millisecond, 6 * time.Second
	// For rush after the last arrival in a network of more than crowd, a dial starts only
	// when the one before has ended or had its lead, which is short for a node with no anchor.
	crowd, rush, dialLead, loneLead = 8, 20 * time.Second, 4 * time.Second, time.Second
	// longestWait is how often a node dials all its picks, however many members arrive.
	longestWait = 30 * time.Second
)

// pace holds back the dials for neighbours while members pour in. Each newcomer
// changes the picks, so early handshakes are wasted, and they delay the ones that
// let the newcomers in.
type pace struct {
	members int       // the live ones, at the last plan
	grown   time.Time // when that last rose
	free    time.Time // of the last plan that held nothing back
}

// allow returns those of the wanted streams that may be opened now.
func (p *pace) allow(v View, wanted []peer.ID) []peer.ID {
	if p.members > 0 && len(v.Live) > p.members {
		p.grown = v.Now
	}
	p.members = len(v.Live)
	dials := p.dials(v)
	if dials < 0 {
		p.free = v.Now
	}
	return slices.DeleteFunc(wanted, func(id peer.ID) bool {
		if _, opening := v.Opening[id]; opening || slices.Contains(v.Connected, id) {
			return opening
		}
		if dials == 0 {
			return true
		}
		dials--
		return false
	})
}

// dials returns how many may start, or -1 for any number.
func (p *pace) dials(v View) int {
	quiet, lead := v.Now.Sub(p.grown), dialLead
	switch {
	case p.members <= handful, p.grown.IsZero(), v.Now.Sub(p.free) >= longestWait:
		return -1
	case !slices.ContainsFunc(v.Streams, Stream.anchors):
		lead = loneLead
	case quiet < min(shortestLull+time.Duration(p.members)*lullEach, longestLull):
		return 0
	}
	if p.members <= crowd || quiet >= rush {
		return -1
	}
	for _, since := range v.Opening {
		if v.Now.Sub(since) < lead {
			return 0
		}
	}
	return 1
}

// anchors reports whether a stream likely leads to the rest of the network. One that
// a stranger has opened may come from a node that has nobody else either.
func (s Stream) anchors() bool { return s.Ours || s.Trusted }
