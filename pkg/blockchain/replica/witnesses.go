package replica

import (
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// Silence and a failed dial look the same whether the owner has died or we are
// cut off. What tells them apart is how many others have fallen silent with it,
// and how many we still hear.
//
// A node in the minority gives nobody up, until it is no longer or minorityLeases
// have passed. A node that cannot show a majority, as in a network of two, only
// presumes the death: an owner that turns out to have run all along gets its keys back.
//
// Identities are free, so those known by heartbeats alone never count as silent,
// and never make a death more than presumed.

// minorityLeases is how many of its own leases a node waits in the minority: by default an hour.
const minorityLeases = 15

// census holds the evidence of one moment. Its lists are sorted.
type census struct {
	known    int             // the members that are not dead, and have been more than a heartbeat to us
	presumed []time.Duration // when we presumed such members dead

	// When we last had evidence of each member whose heartbeat is not overdue: of
	// all, of the known ones, and of those that have reached us themselves in this run.
	heard, heardKnown, heardMet []time.Duration
}

func (r *Replica) takeCensus() *census {
	c := &census{}
	for _, m := range r.members.active {
		if m.direct {
			c.known++
		}
		if m.life != merge.Live || r.clock.now-m.heard > m.lease/2 {
			continue
		}
		if c.heard = append(c.heard, m.heard); m.direct {
			c.heardKnown = append(c.heardKnown, m.heard)
		}
		if m.met {
			c.heardMet = append(c.heardMet, m.heard)
		}
	}
	for _, m := range r.members.dead {
		if m.presumed && m.direct {
			c.presumed = append(c.presumed, m.died)
		}
	}
	for _, times := range [][]time.Duration{c.heard, c.heardKnown, c.heardMet} {
		slices.Sort(times)
	}
	return c
}

// after counts the times that are later than t.
func after(times []time.Duration, t time.Duration) int {
	i, _ := slices.BinarySearch(times, t+1)
	return len(times) - i
}

// sides returns how many members have gone with m, and how many are with us, by
// any evidence and by their own. The counts include m and ourselves.
func (r *Replica) sides(c *census, m *member) (gone, here, met int) {
	// Only what we heard after it had missed a heartbeat shows that we could have heard it.
	missed := m.heard + m.lease/2
	here, met = 1+after(c.heard, missed), 1+after(c.heardMet, missed)
	if len(r.links) < 2 {
		here = met // all else is one neighbour's word
	}
	if gone = c.known - after(c.heardKnown, missed); !m.direct {
		gone++
	}
	return gone + after(c.presumed, m.heard), here, met
}

// judgeSilent decides about a member whose lease is over and whose dial has failed.
func (r *Replica) judgeSilent(c *census, m *member) {
	gone, here, met := r.sides(c, m)
	switch {
	case gone > here && r.clock.now-m.heard < m.lease+minorityLeases*r.config.Lease:
		if !m.spared {
			r.reconsider() // neighbours with longer leases may only have had nothing to say
		}
		m.spared = true
	case gone <= here && m.spared:
		m.spared, m.unreachable = false, false // that dial was made while we were cut off
	default:
		m.presumed = gone >= met
		r.die(m)
	}
}
