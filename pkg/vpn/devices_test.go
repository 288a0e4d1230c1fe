package vpn

import (
	"net/netip"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
)

func TestADevicesAddressIsOnlyItsGatewaysToSendFrom(t *testing.T) {
	members := startMembers(t, 3)
	v, gateway, other := members[0].VPN, members[1].node.ID(), members[2].node.ID()
	phone, tv := protocol.DeviceID(gateway, []byte("phone")), protocol.DeviceID(gateway, []byte("tv"))
	table := &routes{own: v.routes.Load().own, derived: v.routes.Load().derived, owners: map[netip.Addr]*remote{}}
	itsGateway, stranger := v.remotes.find(gateway), v.remotes.find(other)
	free, taken, public := table.own[0].Addr().Next(), table.own[0].Addr().Next().Next(), netip.MustParseAddr("203.0.113.7")
	table.owners[taken] = stranger
	v.addDevices(table, map[netip.Addr]peer.ID{free: phone, taken: tv, public: tv}, map[peer.ID]bool{gateway: true})

	for _, source := range []netip.Addr{free, protocol.DerivedAddress(v.network, []byte(phone))} {
		if !table.vouches(itsGateway, source) || table.vouches(stranger, source) || table.memberAt(source, itsGateway) != phone {
			t.Errorf("%v is not just the phone's, through its gateway", source)
		}
	}
	for _, source := range []netip.Addr{taken, public, free.Next().Next()} {
		if table.vouches(itsGateway, source) || table.lookup(source) == itsGateway || table.memberAt(source, stranger) != other {
			t.Errorf("the gateway has gained %v", source)
		}
	}
}

type countingPort struct{ written int }

func (c *countingPort) Write(*packet.Packet) bool {
	c.written++
	return true
}

func (*countingPort) Flush() {}

func TestAGatewaysHostReachesADeviceOnlyFromItsOwnAddresses(t *testing.T) {
	members := startMembers(t, 2)
	v, own, others := members[0].VPN, members[0].routes.Load().own[0].Addr(), members[1].routes.Load().own[0].Addr()
	for source, want := range map[netip.Addr]int{own: 1, others: 0, netip.MustParseAddr("192.168.1.7"): 0} {
		var p packet.Packet
		port, flow := new(countingPort), packettest.Flow{From: source, To: others.Next()}
		p.Parse(flow.UDP(1, []byte("hello")))
		if v.hostToDevice(&ownDevice{port: port}, &p); port.written != want {
			t.Errorf("%d packets from %v have reached the device, want %d", port.written, source, want)
		}
	}
}
