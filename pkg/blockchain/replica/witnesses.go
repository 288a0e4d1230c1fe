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
	direct   int             // members that are not dead and have been more than a heartbeat to us
	silent   int             // those of them whose heartbeat is overdue
	presumed []time.Duration // when we presumed others dead
	heard    []time.Duration // when we last had evidence of the members that are not overdue
	met      []time.Duration // the same, for those that have reached us themselves in this run
}

func (r *Replica) takeCensus() *census {
	c := &census{}
	for _, m := range r.members.active {
		present := m.life == merge.Live && r.clock.now-m.heard <= m.lease/2
		if m.direct {
			if c.direct++; !present {
				c.silent++
			}
		}
		if present {
			if c.heard = append(c.heard, m.heard); m.met {
				c.met = append(c.met, m.heard)
			}
		}
	}
	for _, m := range r.members.dead {
		if m.presumed {
			c.presumed = append(c.presumed, m.died)
		}
	}
	slices.Sort(c.heard)
	slices.Sort(c.met)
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
	here, met = 1+after(c.heard, missed), 1+after(c.met, missed)
	if len(r.links) < 2 {
		here = met // all else is one neighbour's word
	}
	if gone = c.silent; here == 1 {
		gone = c.direct // a long lease does not hide that we hear nobody
	}
	if !m.direct {
		gone++
	}
	return gone + after(c.presumed, m.heard), here, met
}

// judgeSilent decides about a member whose lease is over and whose dial has failed.
func (r *Replica) judgeSilent(c *census, m *member) {
	gone, here, met := r.sides(c, m)
	switch {
	case gone > here && r.clock.now-m.heard < m.lease+minorityLeases*r.config.Lease:
		m.spared = true
	case gone <= here && m.spared:
		m.spared, m.unreachable = false, false // that dial was made while we were cut off
	default:
		m.presumed = gone >= met
		r.die(m)
	}
}
