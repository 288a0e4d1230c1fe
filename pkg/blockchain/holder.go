package blockchain

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// Holdings is Live, and also the entries that wait for an owner who is away.
func (l *Ledger) Holdings(bucket string) []Record {
	return slices.DeleteFunc(l.Bucket(bucket), func(r Record) bool { return !l.Holds(r) })
}

// Holds reports whether an entry keeps others from its key: it has not expired, or it waits for its owner.
func (l *Ledger) Holds(r Record) bool {
	return l.counts(r) || l.policies[r.Bucket].Keeps(Entry{Value: r.Value})
}

// Holder returns the owner of the entry that Holds a key, or "", and whether its
// claim is past the time in which an earlier one could turn up.
func (l *Ledger) Holder(bucket, key string) (owner peer.ID, settled bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	holder := l.core.KeyState(entry.Name{Bucket: bucket, Key: key}).Holder()
	if holder == nil {
		return "", false
	}
	if r := l.record(holder.Entry); l.Holds(r) {
		return r.Owner, holder.Standing >= merge.Hearsay
	}
	return "", false
}

// Vacated reports whether, as far as this node has heard, a key was another
// member's when that died, about a day ago or less.
func (l *Ledger) Vacated(bucket, key string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.core.Vacated(entry.Name{Bucket: bucket, Key: key})
}

// Vacated is Ledger.Vacated for the claim's key.
func (c *Claim) Vacated() bool { return c.ledger.Vacated(c.name.Bucket, c.name.Key) }

// keptLocked reports whether a key stays its holder's when that goes away.
func (l *Ledger) keptLocked(name entry.Name) bool {
	holder := l.core.KeyState(name).Holder()
	return holder != nil && l.policies[name.Bucket].Keeps(holder.Entry)
}

// waitsLocked reports whether a key is kept for a holder that is away now.
func (l *Ledger) waitsLocked(name entry.Name) bool {
	return l.keptLocked(name) && !l.IsOwnerLive(l.core.KeyState(name).Holder().Owner)
}
