package punch

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// flow is a socket of the member's, 0 for its own port, and a port at the other end.
type flow struct {
	socket int
	to     uint16
}

// nat lets a datagram in only from the port that the mapping was made for.
type nat struct {
	ports  protocol.NATPorts
	step   int
	last   uint16
	random *rand.Rand
	mapped map[flow]uint16
	open   map[[2]uint16]bool
}

func (n *nat) take() uint16 {
	if n.step == 0 {
		return uint16(firstPort + n.random.IntN(portCount))
	}
	n.last = coming(n.last, n.step)
	return n.last
}

// send reports whether the datagram gets through the other NAT.
func (n *nat) send(f flow, other *nat) bool {
	key := f
	if n.ports == protocol.PortsSame {
		key.to = 0
	}
	if n.mapped[key] == 0 {
		n.mapped[key] = n.take()
	}
	n.open[[2]uint16{n.mapped[key], f.to}] = true
	return other.open[[2]uint16{f.to, n.mapped[key]}]
}

type kind struct {
	ports, claimed protocol.NATPorts
	step           int
}

// meet plays both plans on one clock, while other traffic takes ports too, and reports whether a probe arrives.
func meet(t *testing.T, kinds [2]kind, random *rand.Rand) bool {
	var (
		nats    [2]*nat
		reports [2]protocol.NATReport
		own     [2]uint16
	)
	for i, k := range kinds {
		n := &nat{k.ports, k.step, uint16(firstPort + random.IntN(portCount)), random, map[flow]uint16{}, map[[2]uint16]bool{}}
		own[i] = n.take()
		n.mapped[flow{}] = own[i]
		nats[i], reports[i] = n, Describe(protocol.NATReport{Ports: k.claimed}, [Samples]Sample{{1, n.take()}, {2, n.take()}, {3, n.take()}})
		for range random.IntN(30) {
			n.take()
		}
	}
	plans := [2]Plan{For(reports[0], reports[1], true, random), For(reports[1], reports[0], false, random)}
	for _, p := range plans {
		if p.Sockets > MaxSockets || HeadStart+time.Duration(len(p.Probes))*ProbeInterval > Length {
			t.Fatalf("a plan has %d sockets and %d probes", p.Sockets, len(p.Probes))
		}
	}
	for now := time.Duration(0); now < Length; now += OpenerInterval {
		for i, p := range plans {
			if random.IntN(100) == 0 {
				nats[i].take()
			}
			if socket := int(now / OpenerInterval); socket < p.Sockets {
				nats[i].send(flow{1 + socket, own[1-i]}, nats[1-i])
			}
			if at := int((now - HeadStart) / ProbeInterval); now >= HeadStart && now%ProbeInterval == 0 && at < len(p.Probes) &&
				nats[i].send(flow{0, p.Probes[at].Port}, nats[1-i]) && p.Probes[at].Hops == 0 {
				return true
			}
		}
	}
	return false
}

func TestEndsMeetUnlessBothPickPortsAtRandom(t *testing.T) {
	const same, differ, unknown = protocol.PortsSame, protocol.PortsDiffer, protocol.PortsUnknown
	const runs = 100
	for _, tc := range []struct {
		kinds [2]kind
		met   int
	}{
		{[2]kind{{same, same, 0}, {differ, differ, 0}}, runs},
		{[2]kind{{differ, unknown, 0}, {same, same, 0}}, runs},
		{[2]kind{{same, unknown, 0}, {differ, unknown, 0}}, runs},
		{[2]kind{{same, same, 0}, {differ, differ, 1}}, runs},
		{[2]kind{{differ, unknown, -2}, {same, unknown, 0}}, runs},
		{[2]kind{{differ, differ, 1}, {differ, differ, 1}}, runs},
		{[2]kind{{differ, unknown, 2}, {differ, differ, -1}}, runs},
		{[2]kind{{differ, differ, 0}, {differ, differ, 0}}, 0},
		{[2]kind{{differ, differ, 1}, {differ, differ, 0}}, 0},
	} {
		met := 0
		for seed := range uint64(runs) {
			if meet(t, tc.kinds, rand.New(rand.NewPCG(seed, 1))) {
				met++
			}
		}
		if met != tc.met {
			t.Errorf("%+v met in %d of %d runs", tc.kinds, met, runs)
		}
	}
}

func TestNothingIsSentWhereItCannotHelp(t *testing.T) {
	for _, ports := range []protocol.NATPorts{protocol.PortsSame, protocol.PortsDiffer} {
		if both := (protocol.NATReport{Ports: ports}); !For(both, both, true, nil).IsEmpty() {
			t.Errorf("two NATs of kind %d have a plan", ports)
		}
	}
}

func TestSamplesDescribeTheNAT(t *testing.T) {
	for seen, want := range map[[Samples]uint16]protocol.NATReport{
		{5001, 5002, 5003}:    {Ports: protocol.PortsSame},
		{5001, 61000, 5003}:   {Ports: protocol.PortsSame},
		{7000, 7004, 7005}:    {Step: 1, Next: 7006},
		{7000, 6998, 6996}:    {Step: -2, Next: 6994},
		{65533, 65534, 65535}: {Step: 1, Next: firstPort},
		{7000, 7001, 6999}:    {},
		{7000, 60000, 1100}:   {},
		{1024, 33000, 65535}:  {},
	} {
		if got := Describe(protocol.NATReport{}, [Samples]Sample{{5001, seen[0]}, {5002, seen[1]}, {5003, seen[2]}}); got != want {
			t.Errorf("the ports %v give %+v, want %+v", seen, got, want)
		}
	}
}
