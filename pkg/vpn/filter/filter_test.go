package filter

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// ends are the addresses of this node and of a peer.
type ends struct{ here, there netip.Addr }

func bothFamilies(t *testing.T, test func(*testing.T, ends)) {
	t.Run("IPv4", func(t *testing.T) { test(t, ends{netip.MustParseAddr("10.1.0.1"), netip.MustParseAddr("10.1.0.2")}) })
	t.Run("IPv6", func(t *testing.T) { test(t, ends{netip.MustParseAddr("fd00::1"), netip.MustParseAddr("fd00::2")}) })
}

func ip(source, destination netip.Addr, protocol policy.Protocol, payload []byte) []byte {
	if source.Is4() {
		return slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, byte(protocol), 0, 0}, source.AsSlice(), destination.AsSlice(), payload)
	}
	if protocol == policy.ICMP {
		protocol = policy.ICMPv6
	}
	return slices.Concat([]byte{0x60, 0, 0, 0, 0, 0, byte(protocol), 64}, source.AsSlice(), destination.AsSlice(), payload)
}

func ports(source, destination uint16, flags byte) []byte {
	transport := make([]byte, 24)
	binary.BigEndian.PutUint32(transport, uint32(source)<<16|uint32(destination))
	transport[13] = flags
	return transport
}

func (e ends) in(protocol policy.Protocol, payload []byte) []byte {
	return ip(e.there, e.here, protocol, payload)
}

func (e ends) out(protocol policy.Protocol, payload []byte) []byte {
	return ip(e.here, e.there, protocol, payload)
}

func (e ends) icmp(kind4, kind6 byte, quoted ...byte) []byte {
	if e.here.Is6() {
		kind4 = kind6
	}
	return append([]byte{kind4, 0, 0, 0, 0, 7, 0, 1}, quoted...)
}

// fragment is a piece of an inbound packet that is not its last.
func (e ends) fragment(protocol policy.Protocol, id, offset uint16, payload []byte) []byte {
	if e.here.Is4() {
		p := e.in(protocol, payload)
		binary.BigEndian.PutUint32(p[4:], uint32(id)<<16|0x2000|uint32(offset/8))
		return p
	}
	return e.in(ipv6Fragment, append([]byte{byte(protocol), 0, byte(offset >> 8), byte(offset) | 1, 0, 0, byte(id >> 8), byte(id)}, payload...))
}

// fixture is the filter of a member "host", whose peers are "peer" and "third".
type fixture struct {
	*Filter
	t      testing.TB
	access *policy.Access
}

func newFixture(t testing.TB, rules string) *fixture {
	f := &fixture{t: t}
	f.Filter = New(func() *policy.Access { return f.access })
	f.apply(rules)
	return f
}

func (f *fixture) apply(rules string) {
	p, err := policy.Parse("rules: ["+rules+"]", func(name string) (peer.ID, error) { return peer.ID(name), nil })
	if err != nil {
		f.t.Fatal(err)
	}
	f.access = &policy.Access{
		Self: policy.Member{ID: "host"}, Rules: p.Rules,
		Members: map[peer.ID]policy.Member{"peer": {ID: "peer"}, "third": {ID: "third"}},
	}
}

func (f *fixture) want(enters bool, what string, packet []byte) {
	f.t.Helper()
	if f.Inbound("peer", packet, false) != enters {
		f.t.Errorf("%s: want it to enter: %t", what, enters)
	}
}

func TestOnlyAnswersToOurFlowsEnter(t *testing.T) {
	bothFamilies(t, func(t *testing.T, e ends) {
		f := newFixture(t, "{from: host, to: any}")
		answer := e.in(policy.TCP, ports(22, 5000, tcpSYN|tcpACK))
		f.want(false, "an answer to nothing", answer)
		f.Outbound("peer", e.out(policy.TCP, ports(5000, 22, tcpSYN)), false)
		f.want(true, "the answer", answer)
		f.want(false, "a SYN on the same ports", e.in(policy.TCP, ports(22, 5000, tcpSYN)))
		f.want(false, "an answer to another port", e.in(policy.TCP, ports(22, 5001, tcpACK)))
		f.want(false, "another protocol", e.in(policy.UDP, ports(22, 5000, 0)))
		if f.Inbound("third", answer, false) {
			t.Error("another member can answer")
		}
		f.Outbound("peer", e.out(policy.ICMP, e.icmp(8, 128)), false)
		f.want(true, "an echo reply", e.in(policy.ICMP, e.icmp(0, 129)))
		f.want(false, "an echo request", e.in(policy.ICMP, e.icmp(8, 128)))

		f.apply("{from: host, to: third}")
		f.want(false, "the answer, once we may not ask", answer)
	})
}

func TestOurAnswersDoNotKeepAFlowOpen(t *testing.T) {
	bothFamilies(t, func(t *testing.T, e ends) {
		for _, before := range []string{"", "{from: any, to: any}", "{from: peer, to: host, ports: 53}"} {
			f, query := newFixture(t, before), e.in(policy.UDP, ports(5000, 53, 0))
			f.want(true, "a query", query)
			f.Outbound("peer", e.out(policy.UDP, ports(53, 5000, 0)), false)
			f.apply("{from: host, to: any}")
			f.Outbound("peer", e.out(policy.UDP, ports(53, 5000, 0)), false)
			f.want(false, "a query after the change from "+before, query)
		}
	})
}

func TestICMPErrorsNeedTheirFlow(t *testing.T) {
	bothFamilies(t, func(t *testing.T, e ends) {
		f, sent := newFixture(t, "{from: host, to: any}"), e.out(policy.UDP, ports(5000, 53, 0)[:8])
		unreachable := e.in(policy.ICMP, e.icmp(3, 1, sent...))
		f.want(false, "an error about nothing", unreachable)
		f.Outbound("peer", sent, false)
		f.want(true, "an error about our packet", unreachable)
		f.want(false, "a cut-off error", unreachable[:len(unreachable)-4])
		f.want(false, "a redirect", e.in(policy.ICMP, e.icmp(5, 137, sent...)))
	})
}

func TestFragmentsFollowTheirFirst(t *testing.T) {
	bothFamilies(t, func(t *testing.T, e ends) {
		f, data := newFixture(t, "{from: peer, to: host, ports: 80}"), make([]byte, 16)
		f.want(true, "a first fragment", e.fragment(policy.TCP, 1, 0, ports(5000, 80, tcpSYN)))
		f.want(true, "the next", e.fragment(policy.TCP, 1, 24, data))
		f.want(false, "one that rewrites the header", e.fragment(policy.TCP, 1, 8, data))
		f.want(false, "one of another packet", e.fragment(policy.TCP, 2, 24, data))
		f.want(false, "a first fragment without the flags", e.fragment(policy.TCP, 3, 0, ports(5000, 80, 0)[:8]))
		f.want(false, "a first fragment to a closed port", e.fragment(policy.TCP, 1, 0, ports(5000, 22, tcpSYN)))
		f.want(false, "the next of that", e.fragment(policy.TCP, 1, 24, data))
	})
}

func TestFlowsAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := ends{netip.MustParseAddr("10.1.0.1"), netip.MustParseAddr("10.1.0.2")}
		f := newFixture(t, "{from: host, to: any}, {from: peer, to: host, ports: 53}")
		f.Outbound("peer", e.out(policy.UDP, ports(5000, 123, 0)), false)
		for port := range uint16(MaxPeerFlows + 1000) {
			f.want(true, "a query", e.in(policy.UDP, ports(port, 53, 0)))
		}
		if f.total.Load() != MaxPeerFlows+1 {
			t.Errorf("the filter follows %d flows", f.total.Load())
		}
		answer := e.in(policy.UDP, ports(123, 5000, 0))
		f.want(true, "an answer after the flood", answer)

		time.Sleep(udpIdle + time.Second)
		f.want(false, "a late answer", answer)
		if f.Sweep(); f.total.Load() != 0 {
			t.Errorf("%d flows have outlived their time", f.total.Load())
		}
	})
}

func TestManyPeersShareOneBoundOnFlows(t *testing.T) {
	const peers = MaxFlows/MaxPeerFlows + 1
	e := ends{netip.MustParseAddr("10.1.0.1"), netip.MustParseAddr("10.1.0.2")}
	f := newFixture(t, "{from: any, to: host, ports: 53}")
	for i := range peers {
		id := peer.ID(fmt.Sprint(i))
		f.access.Members[id] = policy.Member{ID: id}
	}
	for i := range peers {
		for port := range uint16(MaxPeerFlows) {
			if !f.Inbound(peer.ID(fmt.Sprint(i)), e.in(policy.UDP, ports(port, 53, 0)), false) {
				t.Fatalf("query %d of peer %d is refused", port, i)
			}
		}
	}
	if f.total.Load() != MaxFlows+reserve {
		t.Errorf("the filter follows %d flows, want %d and the last peer's reserve", f.total.Load(), MaxFlows)
	}
}

// dice makes small random policies, so that rules often overlap and touch.
type dice struct{ *rand.Rand }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func someOf[T any](d dice, choices ...T) []T {
	return slices.DeleteFunc(choices, func(T) bool { return d.IntN(3) > 0 })
}

func (d dice) tags() []string { return someOf(d, "red", "green", "blue") }
func (d dice) port() uint16   { return oneOf[uint16](d, 0, 20, 65528) + uint16(d.IntN(8)) }

func (d dice) protocol() policy.Protocol {
	return oneOf(d, policy.TCP, policy.UDP, policy.SCTP, policy.ICMP, policy.GRE, 5, 7, 255)
}

func (d dice) group() policy.Group {
	return policy.Group{Any: d.IntN(5) == 0, Tags: d.tags(), IDs: someOf[peer.ID](d, "host", "a", "b")}
}

func (d dice) rules(most int) (rules []policy.Rule) {
	for range d.IntN(most + 1) {
		r := policy.Rule{From: d.group(), To: d.group(), Internet: d.IntN(5) == 0, Traffic: policy.Traffic{Packets: d.IntN(20) == 0}}
		for _, text := range someOf(d, "192.168.0.0/16", "192.168.1.0/24", "192.168.1.9/32", "0.0.0.0/0", "fd00:1::/32") {
			r.Networks = append(r.Networks, netip.MustParsePrefix(text))
		}
		for range d.IntN(4) {
			a, b, protocol := d.port(), d.port(), d.protocol()
			if !protocol.HasPorts() {
				a, b = 0, 65535
			}
			r.Ports = append(r.Ports, policy.Ports{Protocol: protocol, First: min(a, b), Last: max(a, b)})
		}
		rules = append(rules, r)
	}
	return rules
}

func TestAgreesWithPlainEvaluation(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(500) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		a := &policy.Access{
			Self: policy.Member{ID: "host", Tags: d.tags()}, Rules: d.rules(20), Local: d.rules(oneOf(d, 0, 20)),
			Members: map[peer.ID]policy.Member{"a": {ID: "a", Tags: d.tags()}, "b": {ID: "b", Tags: d.tags()}},
		}
		f := New(func() *policy.Access { return a })
		for range 200 {
			sender, routed := oneOf[peer.ID](d, "a", "a", "b", "b", "stranger"), d.IntN(2) == 0
			to := netip.MustParseAddr(oneOf(d, "192.168.1.9", "192.168.1.8", "192.168.2.1", "10.0.0.1", "198.51.100.1", "fd00:1::1", "2001:db8::1"))
			from, isMember := a.Members[sender]
			q := policy.Request{From: from, To: a.Self, Routed: routedIf(routed, to), Target: policy.Target{Protocol: d.protocol(), Port: d.port()}}
			e, payload := ends{to, to.Next()}, ports(4000, q.Port, tcpSYN)
			if q.Protocol == policy.ICMP {
				payload = e.icmp(8, 128)
			}
			want := isMember && policy.Decide(a.Rules, q).Allowed && policy.Decide(a.Local, q).Allowed
			if got := f.Inbound(sender, e.in(q.Protocol, payload), routed); got != want {
				t.Fatalf("seed %d: the filter says %t to %+v under %+v", seed, got, q, a)
			}
			verdicts[want]++
		}
	}
	if min(verdicts[true], verdicts[false]) < 10_000 {
		t.Errorf("the policies are too one-sided to prove much: %v", verdicts)
	}
}

func FuzzNothingEntersUnasked(f *testing.F) {
	for _, e := range []ends{{netip.IPv4Unspecified(), netip.IPv4Unspecified()}, {netip.IPv6Loopback(), netip.IPv6Loopback()}} {
		f.Add(e.fragment(policy.TCP, 1, 0, ports(1, 2, tcpACK)))
		f.Add(e.in(policy.ICMP, e.icmp(3, 1, e.out(policy.UDP, ports(1, 2, 0))...)))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		fix := newFixture(t, "{from: host, to: any}")
		fix.Outbound("third", packet, false)
		fix.want(false, "a packet", packet)
	})
}

func BenchmarkInbound(b *testing.B) {
	for _, count := range []int{0, 1000} {
		b.Run(fmt.Sprint(count, " rules"), func(b *testing.B) {
			var rules strings.Builder
			for i := range count {
				fmt.Fprintf(&rules, "{from: peer, to: host, ports: %d},", 2+2*i)
			}
			f, e := newFixture(b, rules.String()), ends{netip.MustParseAddr("10.1.0.1"), netip.MustParseAddr("10.1.0.2")}
			packet := e.in(policy.TCP, ports(5000, 2000, tcpACK))
			for b.Loop() {
				if !f.Inbound("peer", packet, false) {
					b.Fatal("dropped")
				}
			}
		})
	}
}
