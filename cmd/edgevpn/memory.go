package main

import (
	"context"
	"runtime/debug"
	"sync"
	"time"
)

// trimEvery is half the interval at which the runtime collects in any case.
const trimEvery = time.Minute

// trimMemory returns free memory to the system until stop is called. Left to
// itself the runtime keeps twice the live heap, which an idle node never uses.
func trimMemory() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var trimmer sync.WaitGroup
	trimmer.Go(func() {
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
