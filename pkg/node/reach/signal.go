package reach

import (
	"context"
	"sync"
	"time"
)

// Signal tells its watchers that something has changed. Changes that come
// before a watcher has looked count as one. The zero value is ready.
type Signal struct {
	mu       sync.Mutex
	watchers map[chan struct{}]struct{}
}

// Watch returns a channel that receives after each Raise, until stop is called.
func (s *Signal) Watch() (changed <-chan struct{}, stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchers == nil {
		s.watchers = map[chan struct{}]struct{}{}
	}
	c := make(chan struct{}, 1)
	s.watchers[c] = struct{}{}
	return c, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, c)
	}
}

// Raise never blocks.
func (s *Signal) Raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.watchers {
		select {
		case c <- struct{}{}:
		default:
		}
	}
}

// waitUntil waits for done to hold after a change, but no longer than limit.
func (r *Reach) waitUntil(ctx context.Context, limit time.Duration, done func() bool) bool {
	changed, stop := r.changed.Watch()
	defer stop()
	for deadline := time.After(limit); !done(); {
		select {
		case <-changed:
		case <-deadline:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// sleep waits for d, and reports whether ctx is still running.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
