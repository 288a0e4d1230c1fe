package blockchain

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// What a plug-in needs in order to trade entries with peers that do not replicate as we do.

// Held is the latest entry of a key: its holder, or else its latest tombstone.
type Held struct {
	Entry
	// Reaps marks a tombstone for a dead owner, which is nobody's wish.
	Reaps bool
}

func latestEntry(keyState merge.KeyState) (Held, bool) {
	r := keyState.Holder()
	if r == nil {
		if r = keyState.Newest(); r == nil || !r.Deleted {
			return Held{}, false
		}
	}
	return Held{r.Entry, r.Reaps}, true
}

// Held returns the latest entry of one key.
func (l *Ledger) Held(bucket, key string) (Held, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return latestEntry(l.core.KeyState(entry.Name{Bucket: bucket, Key: key}))
}

// AllHeld returns the latest entry of every key, in no order.
func (l *Ledger) AllHeld() (all []Held) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for bucket := range l.core.Buckets() {
		for keyState := range l.core.KeyStates(bucket) {
			if h, found := latestEntry(keyState); found {
				all = append(all, h)
			}
		}
	}
	return all
}

// Witnessed records that such a peer has sent its whole ledger, with these
// claims of ours in it. That is evidence of the peer, acknowledges the claims,
// and counts as a first exchange.
func (l *Ledger) Witnessed(author peer.ID, claims []entry.Name) {
	l.do(func() { l.core.Witnessed(author, claims) })
}

// Flawed is an entry that holds an owned key, and that Enforce would drop.
type Flawed struct {
	Record
	Reason merge.Reason
}

// Flawed lists those entries, for live owners.
func (l *Ledger) Flawed() (flawed []Flawed) {
	if l.config.Mode == Enforce {
		return nil
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	for bucket, row := range l.policies {
		for keyState := range l.core.KeyStates(bucket) {
			if holder := keyState.Holder(); row.Owned && holder != nil && l.IsOwnerLive(holder.Owner) {
				if reason := l.core.Flaw(holder); reason != "" {
					flawed = append(flawed, Flawed{l.record(holder.Entry), reason})
				}
			}
		}
	}
	return flawed
}

// ModeOf returns the mode that an owner's heartbeats tell, or ours if it sends none.
func (l *Ledger) ModeOf(owner peer.ID) Mode {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if m, known := l.core.Member(owner); known {
		return m.Mode
	}
	return l.config.Mode
}

// Beats reports whether an owner sends this program's heartbeats.
func (l *Ledger) Beats(owner peer.ID) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	m, _ := l.core.Member(owner)
	return m.Beats
}

// Predecessor returns a live owner that had a key before we claimed it, or that
// has it still.
func (l *Ledger) Predecessor(bucket, key string) (peer.ID, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, r := range l.core.KeyState(entry.Name{Bucket: bucket, Key: key}) {
		if r.Owner != l.self && !r.Deleted && l.IsOwnerLive(r.Owner) {
			return r.Owner, true
		}
	}
	return "", false
}

// Claimed lists the keys of a bucket that this node keeps announcing.
func (l *Ledger) Claimed(bucket string) (keys []string) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for name := range l.claims {
		if name.Bucket == bucket {
			keys = append(keys, name.Key)
		}
	}
	return keys
}

// Keyed is an entry of a Block, with its place.
type Keyed struct {
	Bucket, Key string
	SignedData
}

// Import merges entries that come with no event, such as those of another wire, in one
// transaction, and passes them on to the neighbours. It returns how many broke a rule and were refused.
//
// An entry with no Owner, a bare value or a bare deletion, counts as written
// just now. It belongs to the peer that it names, or else to from.
func (l *Ledger) Import(from peer.ID, entries []Keyed) (refused int) {
	l.do(func() {
		for _, k := range entries {
			e, news := l.importedLocked(from, k)
			if !news {
				continue
			}
			if v := l.core.Import(from, e); v.Refused != "" && !v.Refused.Routine() {
				refused++
			}
		}
	})
	return refused
}

func (l *Ledger) importedLocked(from peer.ID, k Keyed) (e Entry, news bool) {
	e = Entry{Bucket: k.Bucket, Key: k.Key, Value: k.Value, Version: k.Version, UpdatedAt: k.UpdatedAt, Deleted: k.Deleted, Sig: k.Sig}
	if k.Owner != "" {
		e.Owner, _ = peer.Decode(k.Owner) // the merge refuses an entry with no owner
		return e, true
	}
	holder := l.core.KeyState(e.Name()).Holder()
	e.Owner, e.Sig = from, nil
	e.Version, e.UpdatedAt = l.core.NextVersion(e.Name()), time.Now().Unix()
	if e.Deleted {
		if holder != nil {
			e.Owner = holder.Owner
		}
		return e, holder != nil
	}
	if ownerOf := l.policies[k.Bucket].OwnerOf; ownerOf != nil {
		if named, err := peer.Decode(ownerOf(k.Key, k.Value)); err == nil {
			e.Owner = named
		}
	}
	return e, holder == nil || holder.Value != k.Value
}
