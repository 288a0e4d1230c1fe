package blockchain

import (
	"context"
	"errors"
	"fmt"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

// Change is one of the writes that Apply makes together.
type Change struct {
	Bucket, Key string
	Value       Data
	Delete      bool
}

// Put writes a value. When it returns nil the value is on this node's disk; it
// never waits for a peer. Writing our own value again changes and sends nothing.
// A refusal wraps a merge.Reason.
func (l *Ledger) Put(bucket, key string, v Data) error {
	return l.Apply(Change{Bucket: bucket, Key: key, Value: v})
}

// Delete writes a tombstone, unless the key is absent. It ends any Claim of
// ours to the key. Where ownership is enforced, another's key is an error.
func (l *Ledger) Delete(bucket, key string) error {
	return l.Apply(Change{Bucket: bucket, Key: key, Delete: true})
}

// Apply makes all of the changes in one transaction, or none. Peers receive them one by one.
func (l *Ledger) Apply(changes ...Change) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.applyLocked(changes)
}

func writesOf(changes []Change) []replica.Write {
	writes := make([]replica.Write, len(changes))
	for i, c := range changes {
		writes[i] = replica.Write{Name: entry.Name{Bucket: c.Bucket, Key: c.Key}, Value: c.Value, Delete: c.Delete}
	}
	return writes
}

func (l *Ledger) applyLocked(changes []Change) error {
	writes := writesOf(changes)
	if err := l.stepLocked(func() error { return l.writeLocked(writes) }); err != nil {
		return err
	}
	for _, w := range writes {
		if claim := l.claims[w.Name]; claim != nil && w.Delete {
			claim.endLocked(ClaimReleased)
		} else if claim != nil {
			l.core.Hold(w.Name, w.Value)
		}
	}
	return nil
}

// DeleteBucket deletes every key of a bucket that this node may delete. If
// that leaves keys of other owners, the error says so.
func (l *Ledger) DeleteBucket(bucket string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var changes []Change
	row, others := l.policies[bucket], 0
	for keyState := range l.core.KeyStates(bucket) {
		switch holder := keyState.Holder(); {
		case holder == nil:
		case row.Owned && holder.Owner != l.self && (l.config.Mode == Enforce || row.Strict):
			others++
		default:
			changes = append(changes, Change{Bucket: bucket, Key: holder.Key, Delete: true})
		}
	}
	if err := l.applyLocked(changes); err != nil || others == 0 {
		return err
	}
	return fmt.Errorf("deleted %d keys of %q, and left %d of other members: %w", len(changes), bucket, others, merge.NotOwner)
}

// Release gives up our claim to a key, even one that is in conflict or still waits.
func (l *Ledger) Release(bucket, key string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.releaseLocked(entry.Name{Bucket: bucket, Key: key})
}

// Refused lists the keys of a bucket that we have claimed, and not released, and that another holds.
func (l *Ledger) Refused(bucket string) (keys []string) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, d := range l.core.Faults().Refused {
		if d.Name.Bucket == bucket {
			keys = append(keys, d.Name.Key)
		}
	}
	return keys
}

func (l *Ledger) releaseLocked(name entry.Name) error {
	claim := l.claims[name]
	err := l.stepLocked(func() error { return l.core.Release(name) })
	if claim != nil && (err == nil || errors.Is(err, replica.ErrNoClaim)) {
		claim.endLocked(ClaimReleased)
		return nil
	}
	return err
}

// Flush waits until a neighbour has stored every write made so far. It returns at
// once if there is no neighbour.
func (l *Ledger) Flush(ctx context.Context) error {
	l.mu.Lock()
	if l.closed || l.core.Delivered() {
		l.mu.Unlock()
		return nil
	}
	if l.delivered == nil {
		l.delivered = make(chan struct{})
	}
	delivered := l.delivered
	l.mu.Unlock()
	select {
	case <-delivered:
		return nil
	case <-l.ctx.Done():
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Renew signs our entry for a key again, with a later version.
func (l *Ledger) Renew(bucket, key string) error {
	return l.step(func() error { return l.core.Renew(entry.Name{Bucket: bucket, Key: key}, 0) })
}

// Fitting returns how many of the changes, from the first, leave spare of this node's limit unused. Ask
// before a change of several transactions: undoing one does not give its entries back.
func (l *Ledger) Fitting(spare replica.Size, changes []Change) int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.core.Fitting(spare, writesOf(changes))
}
