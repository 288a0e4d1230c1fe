package replica

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// hearsayWindow is how long a trusted peer can overrule what a stranger told us first.
	hearsayWindow = 10 * time.Second
	// maxReminders bounds the claims that one root exchange sends or asks about.
	maxReminders = 256
)

// claims holds the timers and the wishes that concern owned keys. Its lists
// may hold cells that have since moved on.
type claims struct {
	unacked  []*cell // our own, which no peer is known to hold
	settling []*cell // provisional or hearsay
	renew    []*cell // our own, to sign again
	above    map[*cell]uint64

	lost     map[*cell]uint64 // the versions of our own that had lost at the last look
	nextLook time.Duration

	holds map[entry.Name]*hold
	order []*hold
}

func (k *claims) track(c *cell, record *merge.Record) {
	switch record.Standing {
	case merge.Unacknowledged:
		k.unacked = append(k.unacked, c)
	case merge.Provisional, merge.Hearsay:
		k.settling = append(k.settling, c)
	default:
	}
}

// Young reports whether our claim is within one lease of its first acknowledgement.
func (r *Replica) Young(name entry.Name) bool {
	own := r.KeyState(name).Of(r.self)
	return own == nil || !own.Visible() || own.Standing == merge.Unacknowledged && own.Acked == 0 ||
		own.Acked != 0 && r.clock.now-own.Acked < r.config.Lease
}

// acknowledge starts the settle window of our claim, or ends it if a peer has
// long known the claim, as after we have lost our store or been away.
func (r *Replica) acknowledge(c *cell, settled bool) {
	own := c.keyState.Of(r.self)
	if own == nil || own.Standing != merge.Unacknowledged {
		return
	}
	acked := *own
	acked.Standing, acked.Since, acked.Acked = merge.Provisional, r.clock.now, r.clock.now
	if settled || own.Acked != 0 {
		acked.Standing, acked.Acked = merge.Established, 0
	}
	r.set(c, c.keyState.With(acked))
}

// remind sends a neighbour the claims that still wait for an acknowledgement.
func (r *Replica) remind(l *link) {
	r.claims.unacked = slices.DeleteFunc(r.claims.unacked, func(c *cell) bool {
		own := c.keyState.Of(r.self)
		return own == nil || own.Standing != merge.Unacknowledged
	})
	for _, c := range r.claims.unacked[:min(len(r.claims.unacked), maxReminders)] {
		l.enqueue(queued{cell: c, owner: r.self, version: c.keyState.Of(r.self).Version})
	}
}

// held returns what to tell a neighbour that has just pushed its own claim.
func held(c *cell, before merge.KeyState, claimant peer.ID) (protocol.Held, bool) {
	holder, was := c.keyState.Holder(), before.Holder()
	settled := was != nil && was.Owner == claimant && was.Standing >= merge.Hearsay
	return protocol.Held{Bucket: c.name.Bucket, Key: c.name.Key, Settled: settled}, holder != nil && holder.Owner == claimant
}

// settleClaims establishes the claims whose window has passed.
func (r *Replica) settleClaims() {
	waiting := r.claims.settling
	r.claims.settling = nil
	for _, c := range waiting {
		holder := c.keyState.Holder()
		if holder == nil || holder.Standing != merge.Provisional && holder.Standing != merge.Hearsay {
			continue
		}
		window := SettleWindow
		if holder.Standing == merge.Hearsay {
			window = hearsayWindow
		}
		if r.clock.now-holder.Since >= window {
			r.set(c, c.keyState.Ranked(holder, merge.Established))
		} else {
			r.claims.settling = append(r.claims.settling, c)
		}
	}
}

// yield signs a tombstone for each claim of ours that has stayed lost for as long as
// the winner could be overruled. The network then knows that the claim has ended,
// whatever an older copy of our store or another node's says.
func (r *Replica) yield() {
	k := &r.claims
	if r.clock.now < k.nextLook {
		return
	}
	before := k.lost
	k.lost, k.nextLook = map[*cell]uint64{}, r.clock.now+hearsayWindow
	for _, c := range r.troubled() {
		own := c.keyState.Of(r.self)
		if !r.wrote(own) || own.Deleted || own.Visible() || !r.judge(c.name.Bucket).Enforces() {
			continue
		}
		// The version ends this claim, and no later one that the store may lack.
		if k.lost[c] = own.Version; before[c] == own.Version && r.write(c, Write{Name: c.name, Delete: true}, own.Version+1, "") == nil {
			tombstone := *c.keyState.Of(r.self)
			tombstone.Yielded = true
			r.set(c, c.keyState.With(tombstone))
		}
	}
}

// doubtful lists the conflicts in which only a stranger has told us who the holder is.
func (r *Replica) doubtful() (cells []*cell) {
	for _, c := range r.claims.settling {
		if holder := c.keyState.Holder(); holder != nil && holder.Standing == merge.Hearsay && r.table.troubled[c] {
			if cells = append(cells, c); len(cells) == maxReminders {
				break
			}
		}
	}
	return cells
}
