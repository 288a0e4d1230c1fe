package replica

import (
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merkle"
	"github.com/mudler/edgevpn/pkg/blockchain/vclock"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// maxCatchUp is the most events that are fetched by number. Each costs two
	// signatures, so beyond it the tree is cheaper.
	maxCatchUp = 1024
	// maxSpread is the most repaired entries that are pushed on. Other
	// neighbours are likely to have a larger lot, and pull it if they do not.
	maxSpread = 64
)

// round is one attempt to get what a neighbour has and we lack:
//
//  1. Get its vector clock, and then the events that we have missed.
//  2. If the roots still differ, walk its tree down to where they do.
//  3. Fetch those keys, or whole branches if one side has next to nothing there.
//
// It ends as soon as an answer's root is ours.
type round struct {
	ask            protocol.Ask // that awaits its answer
	started, asked time.Duration

	browse []string // prefixes that differ, still to be described
	fetch  []string // prefixes to be sent whole

	consulting bool // it goes on although the roots are equal
	complete   bool
	gained     int
	unspread   bool
	first      difference
}

// difference is a place where two trees differ.
type difference struct {
	prefix       string
	ours, theirs protocol.Hash
	name         entry.Name // of some key there, if we have learned one
}

func (r *Replica) beginRound(l *link) {
	l.round = &round{started: r.clock.now, browse: []string{""}}
	if r.meta.SyncedAt == 0 {
		r.advance(l) // a joiner has missed everything
	} else {
		r.ask(l, protocol.Ask{Vector: true})
	}
}

// consult fetches keys from a neighbour, to learn whom it takes for their holders.
func (r *Replica) consult(l *link, cells []*cell) {
	l.round = &round{started: r.clock.now, consulting: true}
	for _, c := range cells {
		l.round.fetch = append(l.round.fetch, merkle.Prefix(c.name.Hash()))
	}
	r.advance(l)
}

func (r *Replica) ask(l *link, ask protocol.Ask) {
	r.repair.asks++
	ask.ID = r.repair.asks
	l.round.ask, l.round.asked = ask, r.clock.now
	r.send(l, protocol.Sync{Ask: &ask})
}

// advance asks the next question of the walk, or ends the round.
func (r *Replica) advance(l *link) {
	d := l.round
	switch {
	case len(d.fetch) > 0:
		slices.Sort(d.fetch)
		n := min(len(d.fetch), maxPrefixes)
		prefixes := slices.Clone(d.fetch[:n])
		d.fetch = d.fetch[n:]
		r.ask(l, protocol.Ask{Entries: prefixes})
	case len(d.browse) > 0:
		// The deepest first, which keeps the list short.
		n := max(len(d.browse)-maxBranches, 0)
		prefixes := slices.Clone(d.browse[n:])
		d.browse = d.browse[:n]
		r.ask(l, protocol.Ask{Branches: prefixes})
	default:
		if d.complete = true; !d.consulting {
			r.log.closeGaps()
		}
		r.endRound(l)
	}
}

func (r *Replica) onAnswer(l *link, answer *protocol.Answer) {
	d := l.round
	if d == nil || answer.ID != d.ask.ID {
		return
	}
	r.takeRepaired(l, answer.Offers)
	if len(d.ask.Events) > 0 && !answer.More {
		r.skipCompacted(d.ask.Events)
	}
	if !d.consulting && !answer.More && len(d.fetch) == 0 && answer.Root == r.table.tree.Root() {
		r.endRound(l)
		r.agree(l)
		return
	}
	switch {
	case d.ask.Vector:
		if spans := r.missing(answer.Vector); len(spans) > 0 {
			r.ask(l, protocol.Ask{Events: spans})
			return
		}
	case len(d.ask.Entries) > 0 && answer.More && d.gained == 0 && !d.consulting && l.catchingUp(r.clock.now):
		r.endRound(l)
		return
	case len(d.ask.Entries) > 0 && answer.More:
		r.ask(l, protocol.Ask{Entries: d.ask.Entries, After: answer.Last})
		return
	case len(answer.Branches) == len(d.ask.Branches):
		for i, branch := range answer.Branches {
			r.compare(d, d.ask.Branches[i], branch)
		}
	}
	r.advance(l)
}

func (r *Replica) takeRepaired(l *link, offers []protocol.Offer) {
	d := l.round
	for _, o := range offers {
		c, before := r.take(l, o)
		if news(c, before, o.Owner) == nil {
			if d.first.name == (entry.Name{}) && merkle.Under(c.name.Hash(), d.first.prefix) && c.name.Fits() {
				d.first.name = c.name
			}
			continue
		}
		if d.gained++; d.gained <= maxSpread {
			r.spread(c, before, o.Owner, l)
		} else {
			d.unspread = true
		}
	}
}

// missing returns the events in a neighbour's vector that we have not seen, if they are few.
func (r *Replica) missing(vector []protocol.Span) (spans []protocol.Span) {
	budget := uint64(maxCatchUp)
	for _, theirs := range vector {
		var seen vclock.Seen
		if n := r.log.runs[theirs.Origin]; n != nil {
			seen = n.seen
		}
		for _, gap := range seen.Missing(theirs.Last) {
			if size := gap.Last - gap.First; size < budget && len(spans) < maxSpans {
				budget -= size + 1
				spans = append(spans, protocol.Span{Origin: theirs.Origin, First: gap.First, Last: gap.Last})
			}
		}
	}
	return spans
}

// skipCompacted counts as seen what we asked for and did not get, so that we do
// not ask again. It stops at the highest event that we have checked ourselves:
// what a neighbour only claims never advances our clock.
func (r *Replica) skipCompacted(spans []protocol.Span) {
	for _, span := range spans {
		if n := r.log.runs[span.Origin]; n != nil {
			r.log.see(n, vclock.Range{First: span.First, Last: min(span.Last, n.seen.Highest())})
		}
	}
}

// compare notes where a neighbour's branch differs from ours.
func (r *Replica) compare(d *round, prefix string, theirs protocol.Branch) {
	tree := &r.table.tree
	switch {
	case len(theirs.Children) == 16 && merkle.Valid(merkle.Child(prefix, 0)):
		for i, hash := range theirs.Children {
			child := merkle.Child(prefix, i)
			switch ours := tree.Hash(child); {
			case ours == hash:
			case ours.IsZero() || hash.IsZero():
				r.want(d, difference{prefix: child, ours: ours, theirs: hash})
			default:
				d.browse = append(d.browse, child)
			}
		}
	case len(theirs.Leaves) > merkle.Fan:
	case tree.Count(prefix) == 0 && len(theirs.Leaves) > 0, tree.Count(prefix) > 2*merkle.Fan, r.meta.SyncedAt == 0 && tree.Count(prefix) < len(theirs.Leaves):
		// Fetching the branch whole also brings its tombstones.
		r.want(d, difference{prefix: prefix, ours: tree.Hash(prefix)})
	default:
		ours := tree.Leaves(prefix)
		for _, leaf := range theirs.Leaves {
			if !slices.Contains(ours, leaf) {
				r.want(d, difference{prefix: merkle.Prefix(leaf.Key), theirs: leaf.Hash})
			}
		}
		// What only we have, the neighbour may know to be deleted.
		for _, leaf := range ours {
			if !slices.ContainsFunc(theirs.Leaves, func(other protocol.Leaf) bool { return other.Key == leaf.Key }) {
				r.want(d, difference{prefix: merkle.Prefix(leaf.Key), ours: leaf.Hash})
			}
		}
	}
}

func (r *Replica) want(d *round, place difference) {
	d.fetch = append(d.fetch, place.prefix)
	if d.first != (difference{}) {
		return
	}
	for c := range r.table.tree.Walk(place.prefix, protocol.Hash{}) {
		if c.keyState.Holder() != nil {
			place.name = c.name
			break
		}
	}
	d.first = place
}
