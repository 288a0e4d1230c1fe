package platform

import (
	"context"
	"time"
)

const (
	// settle gathers the several messages that one change makes.
	settle = 20 * time.Millisecond
	// A pulse that comes this much too late means that the host slept, the
	// process was stopped, or the clock was set.
	pulse, oversleep = time.Second, 4 * time.Second
)

// Monitor tells when the host's network may have changed. OpenMonitor returns one, which collects notices from then on.
type Monitor interface {
	// Run calls changed after each change to links, addresses or routes, and after
	// a sleep. When ctx ends it closes the monitor.
	Run(ctx context.Context, changed func(woke bool))
	// Close frees a monitor that was never run.
	Close()
}

func dispatch[T any](ctx context.Context, notices <-chan T, changed func(woke bool)) {
	ticker := time.NewTicker(pulse)
	defer ticker.Stop()
	var settled <-chan time.Time
	for last := time.Now(); ; {
		select {
		case <-notices:
			if settled == nil {
				settled = time.After(settle)
			}
		case <-settled:
			settled = nil
			changed(false)
		case <-ticker.C:
			// The monotonic clock stands still in a suspend, so this is the wall's.
			now := time.Now().Round(0)
			if (now.Sub(last) - pulse).Abs() > oversleep {
				changed(true)
			}
			last = now
		case <-ctx.Done():
			return
		}
	}
}
