//go:build !race

// A schedule runs in one goroutine, so the race detector would only slow it down.

package sim

import (
	"bytes"
	"flag"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	seeds  = flag.Uint64("seeds", 300, "how many schedules TestSchedules plays")
	from   = flag.Uint64("from", 1, "the first of them")
	replay = flag.Uint64("seed", 0, "play only this schedule, and print its trace")
	first  = flag.Bool("first", false, "stop at the first schedule that fails")
)

// reportEvery is how many schedules lie between two lines of progress, which -v shows.
const reportEvery = 1000

// collectLess is for a test of many schedules, each of which keeps little and makes much garbage.
func collectLess(t *testing.T) {
	before := debug.SetGCPercent(2000)
	t.Cleanup(func() { debug.SetGCPercent(before) })
}

func TestSchedules(t *testing.T) {
	if *replay != 0 {
		if err := Run(*replay, Options{Trace: os.Stdout}); err != nil {
			t.Fatal(err)
		}
		return
	}
	if testing.Short() {
		*seeds = min(*seeds, 10)
	}
	collectLess(t)
	var next, played, failures atomic.Uint64
	start := time.Now()
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *seeds && (!*first || failures.Load() == 0); i = next.Add(1) - 1 {
				if err := Run(*from+i, Options{}); err != nil {
					failures.Add(1)
					t.Errorf("seed %d: %v\nreplay: go test ./internal/sim -run Schedules -seed %[1]d", *from+i, err)
				}
				if n := played.Add(1); n%reportEvery == 0 || n == *seeds {
					t.Logf("%d of %d seeds from %d in %s; %d failed", n, *seeds, *from, time.Since(start).Round(time.Second), failures.Load())
				}
			}
		})
	}
	workers.Wait()
}

// onceFailed lists the schedules beyond CI's that have found a fault. A change to the schedules gives them another meaning.
var onceFailed = []uint64{
	501, 5122, 5326, 6352, 8065, 8114, 8134, 10208, 10733, 11452, 12474, 12864, 13095, 13738, 14204, 15375, 21226, 21800, 24793,
	39478, 39721, 41960, 48086, 72385, 72747, 78405, 82539, 85706, 88656, 99415,
}

func TestSeedsThatOnceFailed(t *testing.T) {
	for _, seed := range onceFailed {
		if err := Run(seed, Options{}); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func TestRealSignatures(t *testing.T) {
	for seed := range uint64(2) {
		if err := Run(seed, Options{RealCrypto: true}); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func TestASeedReplays(t *testing.T) {
	for seed := range uint64(4) {
		var once, twice bytes.Buffer
		_, _ = Run(seed, Options{Trace: &once}), Run(seed, Options{Trace: &twice})
		if once.Len() == 0 || !bytes.Equal(once.Bytes(), twice.Bytes()) {
			t.Errorf("seed %d gave two traces, of %d and %d bytes", seed, once.Len(), twice.Len())
		}
	}
}
