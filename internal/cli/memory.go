package cli

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	// trimEvery is half the interval at which the runtime collects in any case.
	trimEvery = time.Minute
	// heapFloor is never touched, so it takes no memory. It counts as live, which
	// spares a small heap a collection after every few handshakes.
	heapFloor = 8 << 20
)

// trimMemory returns free memory to the system until ctx ends. Left to
// itself the runtime keeps twice the live heap, which an idle node never uses.
func trimMemory(ctx context.Context) {
	defer runtime.KeepAlive(make([]byte, heapFloor))
	for ticks := time.Tick(trimEvery); wake.Wait(ctx, ticks); {
		debug.FreeOSMemory()
	}
}
