// Package wake tells goroutines that there is something to look at, and lets them rest in between.
package wake

import (
	"context"
	"sync"
	"time"
)

// Up wakes the reader of c, which has a buffer of one. It never blocks: calls
// that come before the reader has looked count as one.
func Up(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Signal wakes any number of watchers. The zero value is ready.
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

// Raise calls Up for each watcher.
func (s *Signal) Raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.watchers {
		Up(c)
	}
}

// Sleep waits for d or until ctx ends, and reports whether ctx is still running.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Rest sleeps for factor times as long as a step that began at start has taken, but no longer than
// longest. A loop that rests so has a burst of changes share one step, and the more so on a busy host.
func Rest(ctx context.Context, start time.Time, factor int, longest time.Duration) {
	Sleep(ctx, min(time.Duration(factor)*time.Since(start), longest))
}

// Wait reports true when c receives, or false if ctx ends first.
func Wait[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// Closed reports, without waiting, whether a channel that is never sent on has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Go runs task in the background. stop ends the task's context and waits for it, and may be called again.
func Go(ctx context.Context, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	return func() { cancel(); running.Wait() }
}
