//go:build !race

package trust

import (
	"encoding/json"
	"fmt"
	"maps"
	"runtime"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/sim"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// newFarm returns a network of three that has seen so many runners come and go, a hundred at a
// time. Only its first member has been running, and each runner has held an address there.
func newFarm(runners int) (*schedule, simInvite) {
	s := newSchedule(new(testing.T), 1, map[string]int{})
	s.pass(5 * time.Second)
	for _, n := range s.nodes[1:] {
		n.Kill()
	}
	invite := func(lease time.Duration) simInvite {
		secret, key := s.newKey()
		return simInvite{s.sign(s.first, s.first.key, func(a roster.Admin) (*roster.Statement, error) {
			return a.InviteOn(key, roster.Terms{Tags: []string{"ci"}, Lease: lease.Milliseconds()}, s.Wall().Add(24*time.Hour), roster.MaxUses)
		}), secret}
	}
	used, next := invite(simLease), invite(roster.DefaultLease)
	for range runners / 100 {
		s.runAtOnce(used, 100)
	}
	s.pass(time.Second)
	return s, next
}

func (s *schedule) runAtOnce(invite simInvite, runners int) {
	hub, network := s.first, s.first.guard.network
	var witnessed []*roster.Statement
	for range runners {
		key, _ := s.newKey()
		join := must(network.Dated(must(network.Join(invite.Statement, invite.secret, key, "runner")), key, s.Wall()))
		witnessed = append(witnessed, must(hub.roster().Witness(hub.key, join, s.Wall())))
	}
	hub.guard.learn(witnessed...)
	for i, w := range witnessed {
		id, address := w.Under.Signer, fmt.Sprint("10.1.0.", 100+i)
		e := blockchain.Entry{Bucket: protocol.MachinesBucket, Key: address, Version: uint64(s.Wall().UnixNano()), UpdatedAt: s.Wall().Unix()}
		e.Value = must(blockchain.Marshal(protocol.Machine{PeerID: id.String(), Address: address, Subnet: "10.1.0.0/24"}))
		hub.guard.names[id] = "runner"
		_ = hub.Step(func() error {
			if v := hub.Core.Import(id, e.SignedBy(sim.StandIn(id))); v.Refused != "" {
				panic(fmt.Sprint("a runner cannot have its address: ", v.Refused, v.Detail))
			}
			return nil
		})
	}
	hub.work(true)
	for end := s.Now + simLease; s.Now <= end; s.Run(time.Second) {
		hub.work(false)
	}
	hub.work(false)
}

// joinRunner starts one more runner, and returns once it has all that the hub has.
func (s *schedule) joinRunner(invite simInvite) *simNode {
	n := s.add()
	n.guard.join = must(n.guard.network.Join(invite.Statement, invite.secret, n.key, n.Name))
	for end := s.Now + patience; ; s.pass(beat) {
		ours, _ := n.Core.Root()
		if theirs, _ := s.first.Core.Root(); ours == theirs && n.roster().Digest() == s.first.roster().Digest() {
			return n
		} else if s.Now > end {
			panic("a runner cannot join")
		}
	}
}

// sizes returns all that a node keeps, and that a newcomer has to fetch.
func (n *simNode) sizes() map[string]int {
	strangers := maps.Clone(n.Disk.DeadOwners)
	for _, m := range n.roster().Members() {
		delete(strangers, m.ID)
	}
	return map[string]int{
		"roster bytes": len(must(json.Marshal(must(n.guard.Snapshot())))), "statements": len(n.roster().Statements()),
		"sightings": len(n.guard.journal.Sightings), "names": len(n.guard.names), "departures in memory": len(n.guard.departures),
		"ledger keys": len(n.Disk.KeyStates), "dead owners that are no members": len(strangers), "clocks": len(n.Disk.Clocks),
	}
}

func TestTenThousandRunnersLeaveNothing(t *testing.T) {
	t.Parallel()
	runners := 10_000
	if testing.Short() {
		runners = 500
	}
	fresh, _ := newFarm(0)
	used, invite := newFarm(runners)
	if taken := used.first.roster().Invites(); taken[0].Taken+taken[1].Taken != runners {
		t.Errorf("the invites are %+v", taken)
	}
	before, after := fresh.first.sizes(), used.first.sizes()
	t.Logf("new: %v\nafterwards: %v", before, after)
	for what, size := range after {
		if size > 2*before[what] {
			t.Errorf("%s: %d, and %d in a new network", what, size, before[what])
		}
	}
	if n := used.joinRunner(invite); !used.first.admits(n) || n.sizes()["roster bytes"] > 2*before["roster bytes"] {
		t.Errorf("the next runner has %v", n.sizes())
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkJoinAfterRunners gives the work of both sides of a join, and the heap of the whole process before the first.
func BenchmarkJoinAfterRunners(b *testing.B) {
	for _, runners := range []int{0, 10_000} {
		b.Run(fmt.Sprint(runners), func(b *testing.B) {
			s, invite := newFarm(runners)
			heap, size := liveHeap(), s.first.sizes()["roster bytes"]
			for b.Loop() {
				n := s.joinRunner(invite)
				b.StopTimer()
				n.Kill()
				s.nodes, s.byID = s.nodes[:len(s.nodes)-1], map[peer.ID]*simNode{s.first.ID: s.first}
				for s.first.admits(n) {
					s.Run(5 * time.Second)
					s.first.work(false)
				}
				b.StartTimer()
			}
			b.ReportMetric(heap/1024, "heap-KiB")
			b.ReportMetric(float64(size), "roster-B")
		})
	}
}
