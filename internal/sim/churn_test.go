package sim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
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

var (
	churnNodes   = flag.Int("nodes", 0, "another size for BenchmarkChurn")
	churnLedgers = flag.Int("ledgers", 0, "how many of those nodes keep a ledger (default all)")
)

const (
	// entriesPerMember are a daemon's: its record, its address and its name.
	entriesPerMember = 3
	// churnTime is how long it takes for a tenth of the members to be replaced.
	churnTime  = 10 * time.Second
	fleetLease = 4 * time.Minute
)

// fleet is a world of members with the daemon's default settings and entries.
type fleet struct {
	*World
	tb     testing.TB
	config replica.Config
	extras []*extra
	// The first tenth of the nodes and of the extras leave in the churn.
	staying []*Node
}

// member starts a new member in w.
func (f *fleet) member(w *World) *Node {
	i := len(f.Nodes) + len(f.extras)
	n := w.Add(f.config)
	n.Name = "n" + strconv.Itoa(i)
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
func newFleet(tb testing.TB, size, ledgers int) *fleet {
	limits := replica.DefaultLimits()
	limits.Members = max(limits.Members, size+size/5)
	f := &fleet{World: NewWorld(1), tb: tb}
	f.config = replica.Config{Mode: merge.Enforce, Lease: fleetLease, Policies: policy.Builtin(protocol.NetworkID{}), Limits: limits}
	f.Latency, f.Tick, f.Closed = 50*time.Millisecond, time.Second, true
	var disks []replica.State
	for range ledgers {
		n := f.member(f.World)
		n.Kill()
		disks = append(disks, n.Disk)
	}
	for range size - ledgers {
		disks = append(disks, f.newExtra().disk)
	}
	all := f.Nodes[0].Backup()
	for _, disk := range disks {
		maps.Copy(all.Clocks, disk.Clocks)
		for hash, keyState := range disk.KeyStates {
			all.KeyStates[hash] = keyState.Ranked(&keyState[0], merge.Established)
		}
	}
	for _, n := range f.Nodes {
		n.Disk.KeyStates, n.Disk.Clocks = maps.Clone(all.KeyStates), maps.Clone(all.Clocks)
		n.Start()
	}
	f.staying = slices.Clone(f.Nodes[ledgers/10:])
	f.Run(5 * time.Second)
	for _, e := range f.extras {
		f.After(f.between(0, fleetLease/3), func() { f.beat(e, pick(f.World, f.staying)) })
	}
	f.Run(fleetLease) // until the heartbeats' trees have formed
	f.converge()
	return f
}

// converge runs until the members have one root, which covers their own entries and
// no others, and each takes exactly the running ones for live.
func (f *fleet) converge() {
	var running []*Node
	extras := len(slices.DeleteFunc(slices.Clone(f.extras), func(e *extra) bool { return e.gone }))
	agreed := func() bool {
		running = slices.DeleteFunc(slices.Clone(f.Nodes), func(n *Node) bool { return !n.Running() })
		for _, n := range running {
			if n.Core.Count() != entriesPerMember*(len(running)+extras) || !sameRoot(n, running[0])() {
				return false
			}
		}
		return !slices.ContainsFunc(running, func(n *Node) bool {
			return slices.ContainsFunc(f.Nodes, func(other *Node) bool { return (n.Core.Life(other.ID) == merge.Live) != other.Running() }) ||
				slices.ContainsFunc(f.extras, func(e *extra) bool { return (n.Core.Life(e.signer.ID()) == merge.Live) == e.gone })
		})
	}
	if !f.RunUntil(20*time.Minute, time.Second, agreed) {
		f.tb.Fatalf("%d members do not converge; the first has %d entries", len(running), running[0].Core.Count())
	}
}

// churn replaces a tenth of the members, and returns how long it is until every
// member has the newcomers' entries, and until the dead are reaped as well.
func (f *fleet) churn() (joined, converged time.Duration) {
	start := f.Now
	for _, n := range f.Nodes[:len(f.Nodes)/10] {
		f.After(f.between(0, churnTime), n.Kill)
		f.After(f.between(0, churnTime), func() { f.member(f.World).Connect(pick(f.World, f.staying)) })
	}
	for _, e := range f.extras[:len(f.extras)/10] {
		f.After(f.between(0, churnTime), func() { e.gone = true })
		f.After(f.between(0, churnTime), func() {
			newcomer, bootstrap := f.newExtra(), pick(f.World, f.staying)
			f.beat(newcomer, bootstrap)
			newcomer.announce(bootstrap)
		})
	}
	f.Run(churnTime)
	lacking := func(n *Node) bool {
		return n.Running() && n.Core.Count() != entriesPerMember*(len(f.Nodes)+len(f.extras))
	}
	if !f.RunUntil(3*time.Minute, time.Second, func() bool { return !slices.ContainsFunc(f.Nodes, lacking) }) {
		n := f.Nodes[slices.IndexFunc(f.Nodes, lacking)]
		f.tb.Fatalf("the newcomers are not known everywhere: %s has %d entries", n.Name, n.Core.Count())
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
func (f *fleet) memoryOfOne() float64 {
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
	n := f.member(f.World)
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
// The whole simulation's time and memory grow with the members times the ledgers.
func BenchmarkChurn(b *testing.B) {
	type size struct{ members, ledgers int }
	sizes := []size{{100, 100}, {1000, 1000}, {1000, 50}, {10_000, 50}}
	if *churnNodes != 0 {
		sizes = []size{{*churnNodes, cmp.Or(*churnLedgers, *churnNodes)}}
	}
	for _, size := range sizes {
		b.Run(fmt.Sprintf("%d members, %d ledgers", size.members, size.ledgers), func(b *testing.B) {
			for b.Loop() {
				f := newFleet(b, size.members, size.ledgers)
				sent := meter(b, f.World)
				joined, converged := f.churn()
				b.ReportMetric(joined.Seconds(), "joined-s")
				b.ReportMetric(converged.Seconds(), "reaped-s")
				b.ReportMetric(2*float64(*sent)/float64(size.ledgers)/1e6, "traffic-MB/node")
				b.ReportMetric(f.memoryOfOne()/1e6, "heap-MB/node")
				b.ReportMetric(liveHeap()/1e6, "heap-MB/world")
				runtime.KeepAlive(f)
			}
		})
	}
}

func TestATenthOfTheMembersIsReplaced(t *testing.T) {
	if joined, converged := newFleet(t, 30, 20).churn(); joined > 2*churnTime || converged > 8*time.Minute {
		t.Errorf("newcomers are known after %s, and the dead reaped after %s", joined, converged)
	}
}
