package sim

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// crowd starts nodes with the daemon's default settings. Each knows all the
// others from its store, as after a restart, and picks its neighbours among them.
func crowd(w *World, count int) {
	for range count {
		w.Add(replica.Config{Mode: merge.Enforce, Lease: 4 * time.Minute}).Start()
	}
	for _, n := range w.Nodes {
		_ = n.Step(func() error {
			for _, other := range w.Nodes {
				n.Core.Heard(other.ID)
			}
			return nil
		})
	}
}

// spread writes at one node after another, and returns how long each write took to be on all, quickest first.
func spread(tb testing.TB, w *World, writes int) (delays []time.Duration) {
	var reached int
	for _, n := range w.Nodes {
		n.Observe = func(out replica.Output) { reached += len(out.Changes) }
	}
	for i := range writes {
		start := w.Now
		reached = 0
		err := pick(w, w.Nodes).Write(replica.Write{Name: keyIn(notes, i), Value: `1`})
		if err != nil || !w.RunUntil(time.Minute, time.Millisecond, func() bool { return reached == len(w.Nodes) }) {
			tb.Fatalf("write %d is on %d nodes: %v", i, reached, err)
		}
		delays = append(delays, w.Now-start)
	}
	slices.Sort(delays)
	return delays
}

// BenchmarkSpread measures, in simulated time, how long a write takes to be on
// all of 1,000 nodes when each link takes 50 ms one way.
func BenchmarkSpread(b *testing.B) {
	const nodes, writes = 1000, 100
	for b.Loop() {
		w := NewWorld(1)
		w.Latency, w.Tick = 50*time.Millisecond, time.Second
		crowd(w, nodes)
		w.Run(5 * time.Second)
		delays, links := spread(b, w, writes), 0
		for _, n := range w.Nodes {
			links += len(n.streams)
		}
		b.ReportMetric(float64(delays[writes/2].Milliseconds()), "median-ms")
		b.ReportMetric(float64(delays[writes*99/100-1].Milliseconds()), "p99-ms")
		b.ReportMetric(float64(links)/nodes, "neighbours")
	}
}

// meter counts the bytes of every frame that is sent from now on.
func meter(tb testing.TB, w *World) *int {
	var sent int
	var frame bytes.Buffer
	w.Tap = func(_, _ *Node, messages []protocol.Sync) {
		for _, m := range messages {
			frame.Reset()
			if err := protocol.WriteSync(&frame, m); err != nil {
				tb.Fatal(err)
			}
			sent += frame.Len()
		}
	}
	return &sent
}

func sameRoot(a, b *Node) func() bool {
	return func() bool {
		ours, _ := a.Core.Root()
		theirs, _ := b.Core.Root()
		return ours == theirs
	}
}

// repairCosts returns the bytes that two nodes exchange to mend one key among
// many: when the change is an event, and when only the tree can find it.
func repairCosts(tb testing.TB, entries int) (byClock, byTree int) {
	w := NewWorld(1)
	crowd(w, 2)
	a, b := w.Nodes[0], w.Nodes[1]
	writes := make([]replica.Write, entries)
	for i := range writes {
		writes[i] = replica.Write{Name: entry.Name{Bucket: notes, Key: strconv.Itoa(i)}, Value: entry.Data(fmt.Sprintf(`"%064d"`, i))}
	}
	if err := a.Write(writes...); err != nil || !w.RunUntil(time.Minute, time.Second, sameRoot(a, b)) {
		tb.Fatalf("the ledgers are not filled: %v", err)
	}
	cost := func(change func() error) int {
		w.Run(5 * time.Second)
		a.hangUp(a.stream(b.ID), 0)
		if err := a.Step(change); err != nil || sameRoot(a, b)() {
			tb.Fatalf("the ledgers do not differ: %v", err)
		}
		sent := meter(tb, w)
		if !w.RunUntil(time.Minute, time.Second, sameRoot(a, b)) {
			tb.Fatal("the key is not repaired")
		}
		w.Run(time.Second)
		return *sent
	}
	byClock = cost(func() error { return a.Core.Write(replica.Write{Name: writes[1].Name, Value: `1`}) })
	byTree = cost(func() error {
		e := entry.Entry{Bucket: notes, Key: "2", Value: `2`, Version: a.Core.NextVersion(writes[2].Name)}
		return a.Core.Import(a.ID, e.SignedBy(w.NewSigner())).Detail
	})
	return byClock, byTree
}

// BenchmarkRepair counts both directions, from the opening of the stream.
func BenchmarkRepair(b *testing.B) {
	for b.Loop() {
		byClock, byTree := repairCosts(b, 100_000)
		b.ReportMetric(float64(byClock)/1e3, "by-clock-kB")
		b.ReportMetric(float64(byTree)/1e3, "by-tree-kB")
	}
}

func TestRepairSendsLittleOfTheLedger(t *testing.T) {
	if byClock, byTree := repairCosts(t, 2000); byClock > 20_000 || byTree > 20_000 {
		t.Errorf("one key among 2,000 takes %d bytes by the clock, and %d by the tree", byClock, byTree)
	}
}

func TestAWriteIsPushedToAllInAFewHops(t *testing.T) {
	w := NewWorld(1)
	crowd(w, 60)
	w.Run(5 * time.Second)
	if delays := spread(t, w, 10); delays[9] > 5*w.Latency {
		t.Errorf("with links of %s, writes take %v", w.Latency, delays)
	}
}

// BenchmarkIdleFrames counts what the ledger alone sends and receives on an idle
// node, without the headers of its transport. test/bench measures whole daemons.
func BenchmarkIdleFrames(b *testing.B) {
	const idle = 20 * time.Minute
	for _, nodes := range []int{10, 100} {
		b.Run(strconv.Itoa(nodes), func(b *testing.B) {
			for b.Loop() {
				w := NewWorld(1)
				w.Jitter = w.Latency
				crowd(w, nodes)
				w.Run(idle / 2)
				sent, packets := meter(b, w), 0
				count := w.Tap
				w.Tap = func(from, to *Node, messages []protocol.Sync) { packets++; count(from, to, messages) }
				w.Run(idle)
				perNodeDay := 2 * float64(day/idle) / float64(nodes)
				b.ReportMetric(float64(*sent)*perNodeDay/1e6, "MB/node/day")
				b.ReportMetric(float64(packets)*perNodeDay, "writes/node/day")
			}
		})
	}
}
