package blockchain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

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

func (l *Ledger) applyLocked(changes []Change) error {
	writes := make([]replica.Write, len(changes))
	for i, c := range changes {
		writes[i] = replica.Write{Name: entry.Name{Bucket: c.Bucket, Key: c.Key}, Value: c.Value, Delete: c.Delete}
	}
	if err := l.stepLocked(func() error { return l.core.Write(writes...) }); err != nil {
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
	for slot := range l.core.Slots(bucket) {
		switch holder := slot.Holder(); {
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

// Add encodes and writes each value. It logs what is refused; Put returns that instead.
func (l *Ledger) Add(bucket string, values map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value, err := Marshal(values[key])
		if err == nil {
			err = l.Put(bucket, key, value)
		}
		if err != nil && !errors.Is(err, ErrClosed) {
			l.log.Warn("cannot write to the ledger", zap.Error(err))
		}
	}
}

// Announce calls announce now and then at every interval, from another
// goroutine, until ctx is done or the ledger is closed. announce must not close it.
func (l *Ledger) Announce(ctx context.Context, interval time.Duration, announce func()) {
	l.every(ctx, interval, func() bool { announce(); return true })
}

// Persist writes a value, and writes it again at every interval if it has been
// changed or was refused, until the timeout.
func (l *Ledger) Persist(ctx context.Context, interval, timeout time.Duration, bucket, key string, value any) {
	deadline := time.Now().Add(timeout)
	l.every(ctx, interval, func() bool {
		want, err := Marshal(value)
		if have, found := l.GetKey(bucket, key); err != nil || !found || have != want {
			l.Add(bucket, map[string]any{key: value})
		}
		return err == nil && time.Until(deadline) > interval
	})
}

func (l *Ledger) every(ctx context.Context, interval time.Duration, again func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	l.work.Go(func() {
		ticker := time.NewTicker(max(interval, time.Millisecond))
		defer ticker.Stop()
		for ctx.Err() == nil && l.ctx.Err() == nil && again() {
			select {
			case <-ticker.C:
			case <-ctx.Done():
			case <-l.ctx.Done():
			}
		}
	})
}
