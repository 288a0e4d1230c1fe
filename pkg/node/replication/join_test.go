package replication_test

import (
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
)

// BenchmarkJoin times a new node, with a store on disk, from its start until it
// has a neighbour's whole ledger. Both run in this process and talk over
// loopback. The baseline is all cores checking the same signatures.
func BenchmarkJoin(b *testing.B) {
	const large = 100_000
	for b.Loop() {
		tenth, _ := join(b, large/10)
		took, baseline := join(b, large)
		b.ReportMetric(took.Seconds(), "join-s")
		b.ReportMetric(baseline.Seconds(), "verify-s")
		b.ReportMetric(took.Seconds()/baseline.Seconds(), "join/verify")
		b.ReportMetric(took.Seconds()/tenth.Seconds(), "join/tenth")
	}
}

func join(b *testing.B, count int) (took, baseline time.Duration) {
	network := nodetest.NewNetwork(b)
	first := network.Start("first")
	defer network.Stop(first)
	changes := make([]blockchain.Change, count)
	for i := range changes {
		changes[i] = blockchain.Change{Bucket: "notes", Key: strconv.Itoa(i), Value: blockchain.Data(fmt.Sprintf(`"%064d"`, i))}
	}
	if err := nodetest.Ledger(first).Apply(changes...); err != nil {
		b.Fatal(err)
	}

	joiner := network.New("joiner", network.State(b.TempDir()), nodetest.Bootstrap(first))
	defer network.Stop(joiner)
	runtime.GC()
	start := time.Now()
	if err := joiner.Start(b.Context()); err != nil {
		b.Fatal(err)
	}
	<-nodetest.Ledger(joiner).Synced()
	took = time.Since(start)
	if got := len(nodetest.Ledger(joiner).Bucket("notes")); got != count {
		b.Fatalf("the joiner has %d of %d entries", got, count)
	}
	return took, verifyAll(b, first, changes)
}

// verifyAll times the signature checks alone.
func verifyAll(b *testing.B, n *node.Node, changes []blockchain.Change) time.Duration {
	signed, signatures := make([][]byte, len(changes)), make([][]byte, len(changes))
	for i, c := range changes {
		held, _ := nodetest.Ledger(n).Held(c.Bucket, c.Key)
		signed[i], signatures[i] = held.SignedBytes(), held.Sig
	}
	runtime.GC()
	var next atomic.Int64
	var cores sync.WaitGroup
	owner, start := n.ID(), time.Now()
	for range runtime.GOMAXPROCS(0) {
		cores.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(changes)); i = next.Add(1) - 1 {
				if !entry.Verify(owner, signed[i], signatures[i]) {
					b.Errorf("the signature of %s is wrong", changes[i].Key)
				}
			}
		})
	}
	cores.Wait()
	return time.Since(start)
}
