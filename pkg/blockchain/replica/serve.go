package replica

import (
	"slices"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/merkle"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// What one Ask may name. We answer no more than this.
const (
	maxSpans    = 256
	maxBranches = 64
	maxPrefixes = 256
	// maxKeyTombstones bounds the tombstones that are sent for one key. A
	// peer that needs another is corrected when it offers the deleted entry.
	maxKeyTombstones = 32
)

// onAsk answers one step of a neighbour's repair. It keeps no state for that.
func (r *Replica) onAsk(l *link, ask *protocol.Ask) {
	if len(ask.Events) > maxSpans || len(ask.Branches) > maxBranches || len(ask.Entries) > maxPrefixes ||
		slices.ContainsFunc(slices.Concat(ask.Branches, ask.Entries), func(prefix string) bool { return !merkle.Valid(prefix) }) {
		return
	}
	answer := &protocol.Answer{ID: ask.ID, Root: r.table.tree.Root()}
	p := r.newParcel()
	switch {
	case ask.Vector:
		for _, n := range r.log.sortedRuns() {
			if head := n.head(); head > 0 {
				answer.Vector = append(answer.Vector, protocol.Span{Origin: n.origin, First: 1, Last: head})
			}
		}
	case len(ask.Events) > 0:
		answer.More = r.packEvents(&p, ask.Events)
	case len(ask.Entries) > 0:
		answer.Last = r.packEntries(&p, ask.Entries, ask.After)
		if answer.More = !answer.Last.IsZero(); answer.More {
			l.fetchingUntil = r.clock.now + roundPatience
		}
	default:
		for _, prefix := range ask.Branches {
			answer.Branches = append(answer.Branches, r.table.tree.Branch(prefix))
		}
	}
	answer.Offers = p.offers
	r.send(l, protocol.Sync{Answer: answer})
}

// packEvents adds the events that we still keep, and reports whether it ran out of room.
func (r *Replica) packEvents(p *offerBatch, spans []protocol.Span) (more bool) {
	for _, span := range spans {
		n := r.log.runs[span.Origin]
		for _, e := range n.from(span.First) {
			if e.seq > span.Last {
				break
			}
			if p.full() {
				return true
			}
			if record := n.record(e); record != nil && current(e.cell.keyState, record) {
				p.addEvent(e.cell.keyState, record, false)
			}
		}
	}
	return false
}

// packEntries adds the keys under the prefixes. If it runs out of room it returns the last one that fitted.
func (r *Replica) packEntries(p *offerBatch, prefixes []string, after protocol.Hash) (last protocol.Hash) {
	for _, prefix := range prefixes {
		for c := range r.table.tree.Walk(prefix, after) {
			if p.full() {
				return last
			}
			r.packKeyState(p, c.keyState)
			last = c.name.Hash()
		}
	}
	return protocol.Hash{}
}

// packKeyState adds a key's tombstones, then its holder, then the rivals. Only an
// origin's last event keeps its stamp: that is one signature for each entry,
// and enough to set the receiver's vector clock.
func (r *Replica) packKeyState(p *offerBatch, keyState merge.KeyState) {
	var records []*merge.Record
	for i := len(keyState) - 1; i >= 0 && len(records) < maxKeyTombstones; i-- {
		if keyState[i].Deleted && current(keyState, &keyState[i]) {
			records = append(records, &keyState[i])
		}
	}
	if holder := keyState.Holder(); holder != nil {
		records = append(append(records, holder), keyState.Rivals()...)
	}
	for _, record := range records {
		stamp := record.Stamp
		if stamp != nil && r.log.runs[record.Origin()].head() != stamp.Seq {
			stamp = nil
		}
		p.add(record, stamp, false)
	}
}

// current is false for a reaper's tombstone once the key is held again.
func current(keyState merge.KeyState, record *merge.Record) bool {
	return !record.Reaps || keyState.Holder() == nil
}
