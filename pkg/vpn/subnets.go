package vpn

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
)

// Subnets says what the tunnel carries beyond the members' own addresses. In
// both maps the longest prefix decides, and neither bears on an overlay address.
type Subnets struct {
	// Routers holds the members that each network is reached through. Packets
	// go to the first, and may come from any. With none, nothing passes.
	Routers map[netip.Prefix][]peer.ID
	// Served says for which networks this host takes packets to forward.
	Served map[netip.Prefix]bool
	// Accepted lists the networks whose traffic no device's exit gets, even while they have no router.
	Accepted []netip.Prefix
}

// SetSubnets replaces the networks. The host's routes, forwarding and NAT are
// the caller's business, and so is leaving s as it is.
func (v *VPN) SetSubnets(s Subnets) {
	v.addressMu.Lock()
	defer v.addressMu.Unlock()
	v.subnets = s
	v.publishRoutesLocked()
}

// Spare keeps these addresses out of the tunnel, in place of the last ones.
func (v *VPN) Spare(spared []platform.Spared) {
	v.addressMu.Lock()
	defer v.addressMu.Unlock()
	if link := v.link(); link != nil && !slices.Equal(spared, v.spared) {
		v.spared = spared
		v.publishRoutesLocked()
		link.Spare(spared)
		v.readdressed.Raise()
	}
}

// WatchAddresses signals when Overlay or Spared may have changed.
func (v *VPN) WatchAddresses() (changed <-chan struct{}, stop func()) { return v.readdressed.Watch() }

// inTunnel reports whether the host sends packets for addr into the tunnel. A LAN that is part of the subnet keeps its own.
// Without marks, the node's own packets follow the routes to accepted subnets too.
func (v *VPN) inTunnel(system platform.System, addr netip.Addr) bool {
	t := v.routes.Load()
	if !system.HasMarks() && !t.isOverlay(addr) {
		return v.BehindRouter(addr)
	}
	return t.isOverlay(addr) && !slices.ContainsFunc(v.reach.Subnets(), func(lan netip.Prefix) bool {
		return lan.Contains(addr) && lan.Bits() > t.own[0].Bits()
	})
}

// Spared returns what Spare was last given.
func (v *VPN) Spared() []platform.Spared { return v.routes.Load().spared }

// BehindRouter reports whether packets for addr go to a live router of its subnet. An exit is none.
func (v *VPN) BehindRouter(addr netip.Addr) bool {
	routers, _ := v.routes.Load().routers.findSubnet(addr)
	return len(routers) > 0
}

// Reaches reports whether packets for addr have somewhere to go: to this node,
// to a member, or through one.
func (v *VPN) Reaches(addr netip.Addr) bool {
	t := v.routes.Load()
	return t.isOwn(addr) || t.lookup(addr) != nil || t.ownDevices[addr] != nil
}

// Overlay returns the node's overlay addresses with the lengths of their subnets.
func (v *VPN) Overlay() []netip.Prefix {
	own := v.routes.Load().own
	return slices.DeleteFunc(own[:], func(p netip.Prefix) bool { return !p.IsValid() })
}

// prefixTable finds the value of the longest prefix that holds an address.
type prefixTable[T any] struct {
	values  map[netip.Prefix]T
	lengths []int // ascending
}

func newPrefixTable[T any](values map[netip.Prefix]T) prefixTable[T] {
	t := prefixTable[T]{values: values}
	for prefix := range values {
		t.lengths = append(t.lengths, prefix.Bits())
	}
	slices.Sort(t.lengths)
	t.lengths = slices.Compact(t.lengths)
	return t
}

func (t *prefixTable[T]) find(addr netip.Addr) (value T, found bool) {
	for i := len(t.lengths) - 1; i >= 0 && !found; i-- {
		if t.lengths[i] <= addr.BitLen() {
			value, found = t.values[netip.PrefixFrom(addr, t.lengths[i]).Masked()]
		}
	}
	return value, found
}

// findSubnet is find without the prefixes that hold every address.
func (t *prefixTable[T]) findSubnet(addr netip.Addr) (value T, found bool) {
	subnets := *t
	if len(t.lengths) > 0 && t.lengths[0] == 0 {
		subnets.lengths = t.lengths[1:]
	}
	return subnets.find(addr)
}

// strayClaims returns what tells the claims to ignore. A member can claim any
// address, so beyond the node's own subnet a claim yields to all else that the
// address may be: a router's, the internet's, or on one of the host's networks.
func (v *VPN) strayClaims(t *routes) func(netip.Addr) bool {
	routers, served := newPrefixTable(v.subnets.Routers), newPrefixTable(v.subnets.Served)
	lans := sync.OnceValue(func() []netip.Prefix {
		interfaces, _ := platform.ReadInterfaces() // this fails only while the host changes, after which we read again
		return interfaces.Without(v.config.InterfaceName).Prefixes()
	})
	// A network that is numbered from public space may have members anywhere in it.
	numberedPublicly := t.own[0].IsValid() && !iprange.IsPrivate(t.own[0])
	return func(addr netip.Addr) bool {
		if t.isOverlay(addr) || addr == v.config.Router {
			return false
		} else if !numberedPublicly && !iprange.IsPrivate(netip.PrefixFrom(addr, addr.BitLen())) {
			return true // or the member could send as a public resolver
		}
		_, routed := routers.find(addr)
		_, forwarded := served.find(addr)
		// A Stack sends every address into the tunnel.
		return routed || forwarded || v.config.Router.IsValid() || v.config.InterfaceName == "" ||
			slices.ContainsFunc(lans(), func(lan netip.Prefix) bool { return lan.Contains(addr) })
	}
}

// addSubnets leaves out the routers that are not among the live members.
func (v *VPN) addSubnets(t *routes, live map[peer.ID]bool) {
	routers := make(map[netip.Prefix][]*remote, len(v.subnets.Routers))
	for prefix, ids := range v.subnets.Routers {
		routers[prefix] = nil
		for _, id := range ids {
			if live[id] {
				routers[prefix] = append(routers[prefix], v.remotes.get(v.network, id))
			}
		}
	}
	accepted := make(map[netip.Prefix]bool, len(v.subnets.Accepted))
	for _, prefix := range v.subnets.Accepted {
		accepted[prefix] = true
	}
	t.routers, t.served, t.accepted = newPrefixTable(routers), newPrefixTable(v.subnets.Served), newPrefixTable(accepted)
}
