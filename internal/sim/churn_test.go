package sim

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

var churnNodes = flag.Int("nodes", 0, "another size for BenchmarkChurn")

const (
	// entriesPerMember are a daemon's: its record, its address and its name.
	entriesPerMember = 3
	// churnTime is how long it takes for a tenth of the members to be replaced.
	churnTime = 10 * time.Second
)

// fleet is a world of members with the daemon's default settings and entries.
type fleet struct {
	*World
	tb       testing.TB
	policies policy.Registry
}

// join starts a new member.
func (f fleet) join() *Node {
	i := len(f.Nodes)
	n := f.Add(replica.Config{Mode: merge.Enforce, Lease: 4 * time.Minute, Policies: f.policies})
	id, address := n.ID.String(), keyIn(protocol.MachinesBucket, i)
	var addrs []string
	for _, transport := range []string{"udp/40000/quic-v1", "tcp/40000"} {
		addrs = append(addrs, "/ip4/192.0.2.100/"+transport, "/ip6/2001:db8:1234:5678::100/"+transport)
	}
	n.holds = []replica.Write{
		{Name: entry.Name{Bucket: protocol.NodesBucket, Key: id}, Value: encode(f.tb, protocol.Node{Name: n.Name, Addrs: addrs, Relay: true, VPN: true})},
		{Name: address, Value: encode(f.tb, protocol.Machine{PeerID: id, Hostname: n.Name, OS: "linux", Arch: "amd64", Address: address.Key})},
		{Name: entry.Name{Bucket: protocol.NamesBucket, Key: n.Name}, Value: encode(f.tb, protocol.Name{PeerID: id})},
	}
	n.Start()
	return n
}

func encode[T any](tb testing.TB, value T) entry.Data {
	text, err := json.Marshal(value)
	if err != nil {
		tb.Fatal(err)
	}
	return entry.Data(text)
}

// newFleet returns a settled network. Its members start from stores that hold each other's entries.
func newFleet(tb testing.TB, size int) fleet {
	f := fleet{NewWorld(1), tb, policy.Builtin(protocol.NetworkID{})}
	f.Latency, f.Tick = 50*time.Millisecond, time.Second
	for range size {
		f.join().Kill()
	}
	all := f.Nodes[0].Backup()
	for _, n := range f.Nodes {
		maps.Copy(all.Clocks, n.Disk.Clocks)
		for hash, slot := range n.Disk.Slots {
			all.Slots[hash] = slot.Ranked(&slot[0], merge.Established)
		}
	}
	for _, n := range f.Nodes {
		n.Disk.Slots, n.Disk.Clocks = maps.Clone(all.Slots), maps.Clone(all.Clocks)
		n.Start()
	}
	f.Run(30 * time.Second)
	f.converge()
	return f
}

// converge runs until the members have one root, which covers their own entries and
// no others, and each takes exactly the running ones for live.
func (f fleet) converge() {
	var running []*Node
	agreed := func() bool {
		running = slices.DeleteFunc(slices.Clone(f.Nodes), func(n *Node) bool { return !n.Running() })
		for _, n := range running {
			if n.Core.Count() != entriesPerMember*len(running) || !sameRoot(n, running[0])() {
				return false
			}
		}
		return !slices.ContainsFunc(running, func(n *Node) bool {
			return slices.ContainsFunc(f.Nodes, func(other *Node) bool { return (n.Core.Life(other.ID) == merge.Live) != other.Running() })
		})
	}
	if !f.RunUntil(20*time.Minute, time.Second, agreed) {
		f.tb.Fatalf("%d members do not converge; the first has %d entries", len(running), running[0].Core.Count())
	}
}

// churn replaces a tenth of the members, and returns how long it is until every
// member has the newcomers' entries, and until the dead are reaped as well.
func (f fleet) churn() (joined, converged time.Duration) {
	size, start := len(f.Nodes), f.Now
	order := f.Rand.Perm(size)
	for _, i := range order[:size/10] {
		bootstrap := f.Nodes[pick(f.World, order[size/10:])]
		f.After(f.between(0, churnTime), f.Nodes[i].Kill)
		f.After(f.between(0, churnTime), func() { f.join().Connect(bootstrap) })
	}
	f.Run(churnTime)
	lacking := func(n *Node) bool { return n.Running() && n.Core.Count() != entriesPerMember*len(f.Nodes) }
	if !f.RunUntil(3*time.Minute, time.Second, func() bool { return !slices.ContainsFunc(f.Nodes, lacking) }) {
		f.tb.Fatal("the newcomers are not known everywhere")
	}
	joined = f.Now - start
	f.converge()
	return joined, f.Now - start
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools take two
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// memoryOfOne returns the heap of one more member's ledger. Simulated nodes share
// the bytes of their entries, so all that this one hears is encoded and decoded.
func (f fleet) memoryOfOne() float64 {
	f.Tap = nil
	for _, n := range f.Nodes {
		n.Say = func(m *protocol.Sync) bool {
			var frame bytes.Buffer
			err := protocol.WriteSync(&frame, *m)
			if err == nil {
				*m, err = protocol.ReadSync(&frame)
			}
			if err != nil {
				f.tb.Fatal(err)
			}
			return true
		}
	}
	n := f.join()
	n.Say = f.Nodes[0].Say
	f.converge()
	core := n.Core
	n.Kill()
	n.Disk = replica.State{}
	f.Run(maxDialTime + f.Tick) // until no event refers to it
	with := liveHeap()
	runtime.KeepAlive(core)
	without := liveHeap()
	runtime.KeepAlive(f)
	return with - without
}

// BenchmarkChurn replaces a tenth of the members, on links of 50 ms. Bytes are
// those of a node's frames in both directions, from then until all have converged.
// The whole simulation's time and memory grow with the square of its size.
func BenchmarkChurn(b *testing.B) {
	sizes := []int{100, 300, 1000}
	if *churnNodes != 0 {
		sizes = []int{*churnNodes}
	}
	for _, size := range sizes {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				f := newFleet(b, size)
				sent := meter(b, f.World)
				joined, converged := f.churn()
				b.ReportMetric(joined.Seconds(), "joined-s")
				b.ReportMetric(converged.Seconds(), "reaped-s")
				b.ReportMetric(2*float64(*sent)/float64(size)/1e6, "traffic-MB/node")
				b.ReportMetric(f.memoryOfOne()/1e6, "heap-MB/node")
				b.ReportMetric(liveHeap()/1e6, "heap-MB/world")
				runtime.KeepAlive(f)
			}
		})
	}
}

func TestATenthOfTheMembersIsReplaced(t *testing.T) {
	if joined, converged := newFleet(t, 20).churn(); joined > 2*churnTime || converged > 8*time.Minute {
		t.Errorf("newcomers are known after %s, and the dead reaped after %s", joined, converged)
	}
}
