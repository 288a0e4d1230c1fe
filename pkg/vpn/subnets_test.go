package vpn

import (
	"net/netip"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

func TestPrefixTableAgreesWithAScan(t *testing.T) {
	addrs := rapid.Custom(func(t *rapid.T) netip.Addr {
		raw := make([]byte, rapid.SampledFrom([]int{4, 16}).Draw(t, "size"))
		raw[0], raw[len(raw)-1] = rapid.Byte().Draw(t, "first"), rapid.ByteMax(3).Draw(t, "last")
		addr, _ := netip.AddrFromSlice(raw)
		return addr
	})
	rapid.Check(t, func(t *rapid.T) {
		values := map[netip.Prefix]int{}
		for i, addr := range rapid.SliceOf(addrs).Draw(t, "networks") {
			values[netip.PrefixFrom(addr, rapid.IntRange(0, addr.BitLen()).Draw(t, "bits")).Masked()] = i + 1
		}
		addr, want, longest := addrs.Draw(t, "address"), 0, -1
		for prefix, value := range values {
			if prefix.Contains(addr) && prefix.Bits() > longest {
				want, longest = value, prefix.Bits()
			}
		}
		table := newPrefixTable(values)
		if got, found := table.find(addr); got != want || found != (want != 0) {
			t.Fatalf("found %d, want %d", got, want)
		}
	})
}

func TestARouteNeverStandsForAMemberOrTheOwnLAN(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 3)
	a, router, standby := m[0], m[1], m[2]
	all, office, home := netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("10.9.0.0/24")
	inOffice, atHome, outside := netip.MustParseAddr("10.2.0.1"), netip.MustParseAddr("10.9.0.1"), netip.MustParseAddr("192.0.2.1")
	a.SetSubnets(Subnets{Routers: map[netip.Prefix][]peer.ID{
		all: {router.node.ID()}, office: {router.node.ID(), standby.node.ID()}, home: nil,
	}})
	router.SetSubnets(Subnets{Served: map[netip.Prefix]bool{office: true}})

	router.pipe.expect(t, a.send(a.addr, inOffice, "out"))
	standby.pipe.expect(t, a.send(a.addr, standby.addr, "to a member inside the route"))
	var refused packet.Packet
	refused.Parse(a.send(a.addr, outside, "not served"))
	a.pipe.expect(t, refused.Prohibited())
	router.waitCounter(t, dropDestination, 1)

	a.pipe.expect(t, standby.send(inOffice, a.addr, "by the other router"))
	standby.send(outside, a.addr, "forged")
	for _, source := range []netip.Addr{standby.addr, atHome, netip.MustParseAddr("10.1.0.99")} {
		router.send(source, a.addr, "forged")
	}
	a.waitCounter(t, dropSource, 4)
}

// A socket of both families takes a packet from such a source for one from the IPv4 address.
func TestAnExitCannotSendFromAMembersAddressInIPv6Form(t *testing.T) {
	exit, member, address := new(remote), new(remote), netip.MustParseAddr("10.1.0.3")
	owners := map[netip.Addr]*remote{address: member}
	for _, table := range []*routes{
		{owners: owners, router: exit},
		{owners: owners, routers: newPrefixTable(map[netip.Prefix][]*remote{netip.MustParsePrefix("::/0"): {exit}})},
	} {
		if mapped := netip.AddrFrom16(address.As16()); table.vouches(exit, mapped) {
			t.Errorf("the exit may send from %v", mapped)
		}
		if outside := netip.MustParseAddr("2001:db8::1"); !table.vouches(exit, outside) {
			t.Errorf("the exit may not send from %v", outside)
		}
	}
}
