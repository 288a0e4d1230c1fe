package replica

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/vclock"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// maxRuns bounds the origins that the vector clock follows. The events of any
// others are found through the Merkle tree alone.
const maxRuns = 8192

// eventLog finds events by origin and number. It has no copies: an event is
// kept for as long as it is a record in the table, so one that has been
// superseded is thereby compacted away.
type eventLog struct {
	runs  map[protocol.Origin]*run
	dirty []*run
}

// run is one origin's part of the log and of the vector clock.
type run struct {
	origin protocol.Origin
	// seen grows only by events whose stamp we checked, and by gaps below those.
	seen vclock.Seen
	// events may be out of order and hold superseded events, until tidy.
	events   []logged
	unsorted bool
	tidied   int // the length after the last full tidying
	dirty    bool
}

type logged struct {
	seq  uint64
	cell *cell
}

// run returns an origin's run, or nil if there is no room for another.
func (g *eventLog) run(origin protocol.Origin) *run {
	n := g.runs[origin]
	if n == nil && len(g.runs) < maxRuns {
		n = &run{origin: origin}
		g.runs[origin] = n
	}
	return n
}

func (g *eventLog) sortedRuns() []*run {
	return slices.SortedFunc(maps.Values(g.runs), func(a, b *run) int {
		return cmp.Or(cmp.Compare(a.origin.Peer, b.origin.Peer), cmp.Compare(a.origin.Epoch, b.origin.Epoch))
	})
}

func (g *eventLog) add(c *cell, record *merge.Record) {
	n := g.run(record.Origin())
	if n == nil {
		return
	}
	seq := record.Stamp.Seq
	n.unsorted = n.unsorted || len(n.events) > 0 && n.events[len(n.events)-1].seq > seq
	if n.events = append(n.events, logged{seq, c}); len(n.events) > 2*n.tidied+16 {
		n.tidy()
	}
}

// see adds to the vector clock.
func (g *eventLog) see(n *run, r vclock.Range) {
	if n != nil && r.First <= r.Last && !n.seen.Covers(r) {
		n.seen = n.seen.With(r)
		g.markDirty(n)
	}
}

func (g *eventLog) markDirty(n *run) {
	if !n.dirty {
		n.dirty, g.dirty = true, append(g.dirty, n)
	}
}

// closeGaps counts as seen all that lies below an event that we have checked.
// It is for when we hold all that a neighbour does.
func (g *eventLog) closeGaps() {
	for _, n := range g.runs {
		g.see(n, vclock.Range{First: 1, Last: n.seen.Highest()})
	}
}

// forgetSpent drops the runs of which no event is kept.
func (g *eventLog) forgetSpent() {
	for _, n := range g.runs {
		if n.tidy(); len(n.events) == 0 {
			g.forget(n)
		}
	}
}

func (g *eventLog) forget(n *run) {
	n.seen = nil
	g.markDirty(n)
	delete(g.runs, n.origin)
}

// record returns the event that e stands for, or nil if it has been superseded.
func (n *run) record(e logged) *merge.Record {
	record := e.cell.keyState.Of(n.origin.Peer)
	if record == nil || record.Stamp == nil || record.Stamp.Epoch != n.origin.Epoch || record.Stamp.Seq != e.seq {
		return nil
	}
	return record
}

func (n *run) tidy() {
	n.events = slices.DeleteFunc(n.events, func(e logged) bool { return n.record(e) == nil })
	slices.SortStableFunc(n.events, func(a, b logged) int { return cmp.Compare(a.seq, b.seq) })
	n.events = slices.Compact(n.events)
	n.unsorted, n.tidied = false, len(n.events)
}

// head returns the number of the last event that is kept, or zero.
func (n *run) head() uint64 {
	if n == nil {
		return 0
	}
	if n.unsorted {
		n.tidy()
	}
	for ; len(n.events) > 0; n.events = n.events[:len(n.events)-1] {
		if last := n.events[len(n.events)-1]; n.record(last) != nil {
			return last.seq
		}
	}
	return 0
}

// from returns the events from a number on, in order. Some may be superseded.
func (n *run) from(seq uint64) []logged {
	if n.head() == 0 {
		return nil
	}
	i, _ := slices.BinarySearchFunc(n.events, seq, func(e logged, seq uint64) int { return cmp.Compare(e.seq, seq) })
	return n.events[i:]
}

// Vector returns, for each origin, the highest number up to which we have seen every event.
func (r *Replica) Vector() map[protocol.Origin]uint64 {
	vector := map[protocol.Origin]uint64{}
	for origin, n := range r.log.runs {
		if len(n.seen) > 0 && n.seen[0].First == 1 {
			vector[origin] = n.seen[0].Last
		}
	}
	return vector
}
