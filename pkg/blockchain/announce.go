package blockchain

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
)

// The ways of writing and reading that programs for EdgeVPN 0.35 use. Put and Hold are more direct.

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
		return l.update(bucket, key, value) && time.Until(deadline) > interval
	})
}

// AnnounceUpdate is Persist with no timeout. A value that is a pointer is read anew each time.
func (l *Ledger) AnnounceUpdate(ctx context.Context, interval time.Duration, bucket, key string, value any) {
	l.every(ctx, interval, func() bool { return l.update(bucket, key, value) })
}

// update writes a value unless the ledger has it, and reports whether it can be encoded.
func (l *Ledger) update(bucket, key string, value any) bool {
	want, err := Marshal(value)
	if have, found := l.GetKey(bucket, key); err != nil || !found || escaped(have) != escaped(want) {
		l.Add(bucket, map[string]any{key: value})
	}
	return err == nil
}

// escaped returns a value as earlier releases write it. Were that another value,
// two members that keep the same one under a key would take turns to write it for ever.
func escaped(value Data) string {
	var text bytes.Buffer
	json.HTMLEscape(&text, []byte(value))
	return text.String()
}

// Exists reports whether a value in the bucket matches.
func (l *Ledger) Exists(bucket string, match func(Data) bool) bool {
	return slices.ContainsFunc(l.Bucket(bucket), func(r Record) bool { return match(r.Value) })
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
