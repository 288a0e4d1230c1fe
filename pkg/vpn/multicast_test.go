package vpn

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
)

var mdnsGroup, ssdpGroup = netip.MustParseAddr("224.0.0.251"), netip.MustParseAddr("239.255.255.250")

func joining(groups ...netip.Addr) Option {
	return func(c *Config) error {
		c.Multicast, c.joined = true, func() ([]netip.Addr, error) { return groups, nil }
		return nil
	}
}

// startGroup returns two members that have joined mdnsGroup, and one without multicast.
func startGroup(t *testing.T) (a, b, without *member) {
	t.Helper()
	nodes := nodetest.Nodes(t, 3)
	a, b, without = startMember(t, nodes[0], 1, joining(mdnsGroup)), startMember(t, nodes[1], 2, joining(mdnsGroup)), startMember(t, nodes[2], 3)
	waitRoutes(t, a, b, without)
	nodetest.Wait(t, "b's groups", func() bool { return a.routes.Load().groups[mdnsGroup] != nil })
	return a, b, without
}

func parsed(data []byte) *packet.Packet {
	p := new(packet.Packet)
	p.Parse(data)
	return p
}

func TestOnlyTheHostsOwnPacketsGoToAGroup(t *testing.T) {
	t.Parallel()
	a, b, _ := startGroup(t)
	a.send(b.addr, mdnsGroup, "passed on")
	a.send(netip.MustParseAddr("192.168.1.7"), mdnsGroup, "from the LAN")
	a.send(a.addr, ssdpGroup, "nobody has joined")
	b.pipe.expect(t, a.send(a.addr, mdnsGroup, "opens a session"))
	if got := a.counters[multicastSent].Load(); got != 1 {
		t.Errorf("%d copies were sent, want 1", got)
	}
}

func TestAReceiverChecksAGroupsPacketsItself(t *testing.T) {
	t.Parallel()
	a, b, without := startGroup(t)
	force := func(to *member, data []byte) {
		r := a.remotes.find(to.node.ID())
		a.hold(r, parsed(data))
		a.tell(r, func(*controller) {})
	}
	b.SetSubnets(Subnets{Routers: map[netip.Prefix][]peer.ID{netip.MustParsePrefix("192.168.1.0/24"): {a.node.ID()}}})
	for _, flow := range []packettest.Flow{
		{From: without.addr, To: mdnsGroup}, {From: netip.MustParseAddr("192.168.1.7"), To: mdnsGroup},
		{From: netip.MustParseAddr("fe80::1"), To: netip.MustParseAddr("ff02::1")}, {From: a.addr, To: ssdpGroup},
	} {
		force(b, flow.UDP(0, nil))
	}
	force(b, packettest.Flow{From: a.addr, To: mdnsGroup}.TCP(0, 0, packettest.ACK, nil, nil))
	for _, to := range []netip.Addr{mdnsGroup, limitedBroadcast(), netip.MustParseAddr("10.1.0.255")} {
		force(without, packettest.Flow{From: a.addr, To: to}.UDP(0, nil))
	}
	b.waitCounter(t, dropSource, 3)
	b.waitCounter(t, dropDestination, 2)
	without.waitCounter(t, dropDestination, 3)

	from, p := b.remotes.find(a.node.ID()), parsed(packettest.Flow{From: a.addr, To: mdnsGroup}.UDP(0, make([]byte, 5*rateUnit)))
	start, taken := time.Now(), 0
	for range 5 * rateOfMember {
		if b.admitToGroup(from, p) {
			taken += 6
		}
	}
	if most := rateOfMember * (2 + time.Since(start).Seconds()); taken < rateOfMember || float64(taken) > most {
		t.Errorf("%d packets' worth of a flood were taken, and the limit is %.0f", taken, most)
	}
}

func TestGroupsAreBounded(t *testing.T) {
	var many []netip.Addr
	for addr := ssdpGroup; len(many) < 100; addr = addr.Prev() {
		many = append(many, addr)
	}
	own := chooseGroups(append(slices.Clone(many), netip.MustParseAddr("ff01::1")), netip.MustParsePrefix("10.1.0.1/22"), []netip.Addr{ssdpGroup})
	for _, want := range []netip.Addr{ssdpGroup, limitedBroadcast(), netip.MustParseAddr("10.1.3.255")} {
		if !slices.Contains(own.announced, want) {
			t.Errorf("%s is left out", want)
		}
	}
	if len(own.announced) != protocol.MaxGroups || own.leftOut != 102-protocol.MaxGroups {
		t.Errorf("%d are announced and %d left out", len(own.announced), own.leftOut)
	}

	table, unfit := groupRoutes{groups: map[netip.Addr]*group{}}, []netip.Addr{{}, netip.MustParseAddr("10.1.0.2"), netip.MustParseAddr("ff02::1%text"), ssdpGroup}
	table.join(new(remote), slices.Concat(unfit, many), nil)
	if len(table.groups) != protocol.MaxGroups-len(unfit) || len(table.groups[ssdpGroup].members) != 1 {
		t.Errorf("a member has %d groups, and is %d times in one", len(table.groups), len(table.groups[ssdpGroup].members))
	}
}

func TestMulticastIsRefusedWhereItCannotWork(t *testing.T) {
	for _, system := range []platform.System{platform.MacOS, platform.Windows} {
		if (&Config{Multicast: true}).checkMulticast(system) == nil {
			t.Errorf("%s takes it", system)
		}
	}
	for i, option := range []Option{WithoutInterface(), WithInterface(newPipe())} {
		if _, err := newConfig([]Option{option, WithMulticast(true)}); err == nil {
			t.Errorf("option %d takes it", i)
		}
	}
}
