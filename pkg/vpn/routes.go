package vpn

import (
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// routes says which live member has each overlay address. A published table
// is never changed, so packets never wait for the ledger.
type routes struct {
	owners map[netip.Addr]*remote
	// own holds the claimed address and the derived one; either may be invalid.
	own [2]netip.Prefix
	// spared are the addresses that the host needs beside the tunnel.
	spared []platform.Spared
	// derived is the network's prefix of addresses that come from keys.
	derived netip.Prefix
	// router takes what is for other networks, unless this node is the router.
	router  *remote
	routing bool
	static  bool // only those in owners may send
	// routers, served and accepted are the Subnets, which come before router.
	routers          prefixTable[[]*remote]
	served, accepted prefixTable[bool]
	deviceRoutes
	groupRoutes
}

func (t *routes) isOwn(addr netip.Addr) bool {
	return addr == t.own[0].Addr() || addr == t.own[1].Addr()
}

// isOverlay reports whether addr is in one of the tunnel's subnets.
// Claims have no say in it, or a member could cut a path by claiming its end.
func (t *routes) isOverlay(addr netip.Addr) bool {
	return t.own[0].Contains(addr) && !t.spares(addr) || t.derived.Contains(addr)
}

func (t *routes) spares(addr netip.Addr) bool {
	return slices.ContainsFunc(t.spared, func(s platform.Spared) bool { return s.Addr == addr })
}

// isForeign reports whether addr is of another network.
func (t *routes) isForeign(addr netip.Addr) bool { return t.owners[addr] == nil && t.isBeyond(addr) }

// isBeyond is isForeign whoever claims addr. An IPv4-mapped address is of no network, and could pass for a member's.
func (t *routes) isBeyond(addr netip.Addr) bool {
	return !t.isOverlay(addr) && addr.IsGlobalUnicast() && !addr.Is4In6()
}

// lookup returns the member that packets for destination go to, or nil.
func (t *routes) lookup(destination netip.Addr) *remote {
	if r := t.owners[destination]; r != nil || !t.isForeign(destination) {
		return r
	}
	if routers, _ := t.routers.find(destination); len(routers) > 0 {
		return routers[0]
	}
	return t.router
}

// vouches reports whether sender may use this source address.
func (t *routes) vouches(sender *remote, source netip.Addr) bool {
	if source == sender.derived && !t.static || t.lookup(source) == sender {
		return true
	}
	routers, _ := t.routers.find(source)
	return slices.Contains(routers, sender) && t.isForeign(source)
}

// accepts reports whether packets for destination may enter this host. A host
// that forwards, as any with containers does, would pass others on to its LAN.
func (t *routes) accepts(destination netip.Addr) bool {
	if t.isOwn(destination) {
		return true
	}
	served, _ := t.served.find(destination)
	return (served || t.routing) && t.isForeign(destination)
}

func (v *VPN) refreshRoutes() {
	v.addressMu.Lock()
	defer v.addressMu.Unlock()
	v.publishRoutesLocked()
}

func (v *VPN) publishRoutesLocked() {
	t := &routes{own: [2]netip.Prefix{v.address, v.derived}, spared: v.spared, owners: map[netip.Addr]*remote{}}
	defer v.routes.Store(t)
	if v.ledger == nil {
		return
	}
	t.derived = protocol.DerivedPrefix(v.network)
	live := map[peer.ID]bool{}
	add := func(id peer.ID) *remote {
		live[id] = true
		r := v.remotes.get(v.network, id)
		t.owners[r.derived] = r
		return r
	}
	owners, machines := v.ledger.LiveOwners(), v.ledger.Live(protocol.MachinesBucket)
	if t.static = len(v.config.StaticPeers) > 0; t.static {
		owners, machines = nil, nil
	}
	for _, id := range owners {
		if id != v.node.ID() {
			add(id)
		}
	}
	for addr, id := range v.config.StaticPeers {
		if id != v.node.ID() {
			t.owners[addr] = add(id)
		}
	}
	stray, devices := v.strayClaims(t), map[netip.Addr]peer.ID{}
	for record, machine := range v.machines.All(machines) {
		addr, err := netip.ParseAddr(record.Key)
		if err != nil || t.derived.Contains(addr) || machine == nil {
			continue
		}
		if id, isDevice := machine.Device.Of(record.Owner); isDevice {
			devices[addr] = id
		} else if id, err := protocol.ParseID(machine.PeerID); err == nil && id != v.node.ID() && !t.isOwn(addr) && !t.spares(addr) && !machine.Withheld && !stray(addr) {
			t.owners[addr] = add(id)
		}
	}
	v.addDevices(t, devices, live)
	t.router, t.routing = t.owners[v.config.Router], v.config.Router.IsValid() && t.isOwn(v.config.Router)
	if link := v.link(); link != nil {
		link.SetForwarding(t.routing || len(v.subnets.Served) > 0)
	}
	v.addSubnets(t, live)
	v.addGroups(t, live)
	v.remotes.prune(live)
}
