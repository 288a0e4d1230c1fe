package vpn

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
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

// claim has m hold an address for one of its devices, or for itself if device is "".
func (m *member) claim(addr netip.Addr, device peer.ID) *blockchain.Claim {
	machine := protocol.Machine{PeerID: m.node.ID().String(), Address: addr.String(), Withheld: device != "", Device: protocol.DeviceRef(device.String())}
	return must(m.ledger.Hold(protocol.MachinesBucket, addr.String(), must(blockchain.Marshal(machine))))
}

func TestAClaimToAPublicAddressCountsForNothing(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 2)
	public, private := netip.MustParseAddr("9.9.9.9"), netip.MustParseAddr("172.29.0.7")
	m[1].claim(public, "")
	m[1].claim(private, "")
	nodetest.Wait(t, "both claims", func() bool {
		_, held := m[0].ledger.GetKey(protocol.MachinesBucket, public.String())
		return held && m[0].Reaches(private)
	})
	if m[0].refreshRoutes(); m[0].routes.Load().vouches(m[0].remotes.find(m[1].node.ID()), public) {
		t.Errorf("the member may send from %v", public)
	}
}

func TestAClaimDrawsNoTrafficFromADevicesExit(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 3)
	gateway, exit, other := m[0], m[1], m[2]
	phone, addr, site := protocol.DeviceID(gateway.node.ID(), []byte("phone")), netip.MustParseAddr("10.1.0.9"), netip.MustParseAddr("172.29.0.7")
	gateway.SetDevices(Devices{Port: new(countingPort), Exits: map[peer.ID]peer.ID{phone: exit.node.ID()}})
	gateway.claim(addr, phone)
	other.claim(site, "")
	nodetest.Wait(t, "both claims", func() bool { return gateway.Reaches(addr) && gateway.Reaches(site) })

	table := gateway.routes.Load()
	d := table.ownDevices[addr]
	if to, _ := table.nextHop(d, site); to == nil || to.id != exit.node.ID() {
		t.Errorf("the device's packets for %v do not go to its exit", site)
	}
	office := netip.MustParsePrefix("10.2.0.0/24")
	gateway.SetSubnets(Subnets{Routers: map[netip.Prefix][]peer.ID{office: nil}, Accepted: []netip.Prefix{office}})
	if to, _ := gateway.routes.Load().nextHop(d, office.Addr().Next()); to != nil {
		t.Errorf("its packets for a subnet without a router go to %v", to.id)
	}
	var p packet.Packet
	p.Parse(packettest.Flow{From: site, To: addr}.UDP(1, []byte("hello")))
	for _, sender := range []*member{exit, other} {
		if got := gateway.peerToDevice(gateway.remotes.find(sender.node.ID()), d, &p); got != (sender == exit) {
			t.Errorf("%v may send from %v: %v", sender.addr, site, got)
		}
	}
}

func TestADeviceHearsFromAnotherNetworkOnlyByItsOwnWayThere(t *testing.T) {
	v := &VPN{node: nodetest.Nodes(t, 1)[0]}
	itsExit, gatewaysExit, router, standby := &remote{id: "its exit"}, &remote{id: "the gateway's exit"}, &remote{id: "the router"}, &remote{id: "the standby"}
	all, office, home := netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("10.2.0.0/24"), netip.MustParsePrefix("10.9.0.0/24")
	v.routes.Store(&routes{
		own:     [2]netip.Prefix{netip.MustParsePrefix("10.1.0.1/24")},
		routers: newPrefixTable(map[netip.Prefix][]*remote{all: {gatewaysExit}, office: {router, standby}, home: nil}),
		served:  newPrefixTable(map[netip.Prefix]bool{all: true, home: true}),
	})
	host := &remote{id: "the gateway's host"}
	for source, want := range map[string][]*remote{"203.0.113.7": {itsExit}, "10.2.0.1": {router, standby}, "10.9.0.1": {host}, "10.1.0.99": nil} {
		for _, sender := range []*remote{itsExit, gatewaysExit, router, standby, host} {
			var p packet.Packet
			port := new(countingPort)
			p.Parse(packettest.Flow{From: netip.MustParseAddr(source), To: netip.MustParseAddr("10.1.0.9")}.UDP(1, []byte("hello")))
			if d := (&ownDevice{port: port, exit: itsExit}); sender == host {
				v.hostToDevice(d, &p)
			} else {
				v.peerToDevice(sender, d, &p)
			}
			if got := port.written > 0; got != slices.Contains(want, sender) {
				t.Errorf("%s may send from %s: %v", string(sender.id), source, got)
			}
		}
	}
}

func TestFlowsEndWithTheirDevice(t *testing.T) {
	n := nodetest.Nodes(t, 1, node.WithTrust(trust.Options{Inbound: []policy.Rule{must(policy.ParseInbound("22"))}}))[0]
	m, phone, addr := startMember(t, n, 1), protocol.DeviceID(n.ID(), []byte("phone")), netip.MustParseAddr("10.1.0.9")
	held := m.claim(addr, phone)
	question := packettest.Flow{From: m.addr, To: addr}.UDP(1, []byte("hello"))
	answer := slices.Concat(question[:12], question[16:20], question[12:16], question[22:24], question[20:22], question[24:])
	m.filter.Outbound(phone, question, false)
	if m.sweepFlows(); !m.filter.Inbound(phone, answer, false) {
		t.Error("a device's flow is forgotten")
	}
	if err := held.Release(); err != nil {
		t.Fatal(err)
	}
	if m.sweepFlows(); m.filter.Inbound(phone, answer, false) {
		t.Error("a flow has outlasted its device")
	}
}
