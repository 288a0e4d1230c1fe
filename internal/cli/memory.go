package cli

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	// trimEvery is half the interval at which the runtime collects in any case.
	trimEvery = time.Minute
	// Between two collections the heap may grow by what is live and by slack, which spares a small
	// one a collection after every few handshakes. It stops at mostGrowth, or at leastPercent if that is more.
	slack, mostGrowth = 8 << 20, 20 << 20
	leastPercent      = 18
	// mostPercent matters at the start: the runtime's smallest goal is that share of 4 MB.
	mostPercent = 300
)

// startedWithGOGC is read as early as the runtime reads it, which is before any --env-file.
var startedWithGOGC = os.Getenv("GOGC") != ""

// trimMemory keeps the heap near what is live, and returns free memory to the system, until ctx
// ends. Left to itself the runtime keeps twice the live heap, which is too little for a new node
// and too much for a large ledger. GOGC, if it is set, decides instead how far the heap grows.
func trimMemory(ctx context.Context) {
	if !startedWithGOGC {
		paceCollector(ctx)
	}
	for ticks := time.Tick(trimEvery); wake.Wait(ctx, ticks); {
		debug.FreeOSMemory()
	}
}

// paceCollector sets the heap's growth now, and again after each collection.
func paceCollector(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(growthPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), paceCollector, ctx)
}

func growthPercent(live uint64) int {
	return int(min(max(100*min(live+slack, mostGrowth)/max(live, 1), leastPercent), mostPercent))
}
