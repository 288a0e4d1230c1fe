package cli

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

const (
	// trimEvery is half the interval at which the runtime collects in any case.
	trimEvery = time.Minute
	// heapFloor is never touched, so it takes no memory. It counts as live, which
	// spares a small heap a collection after every few handshakes.
	heapFloor = 8 << 20
)

// trimMemory returns free memory to the system until stop is called. Left to
// itself the runtime keeps twice the live heap, which an idle node never uses.
func trimMemory() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var trimmer sync.WaitGroup
	trimmer.Go(func() {
		defer runtime.KeepAlive(make([]byte, heapFloor))
		for ticks := time.Tick(trimEvery); ; {
			select {
			case <-ticks:
				debug.FreeOSMemory()
			case <-ctx.Done():
				return
			}
		}
	})
	return func() { cancel(); trimmer.Wait() }
}
