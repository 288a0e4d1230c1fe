package platform

import (
	"net"
	"net/netip"
	"slices"
)

// Interface is one of the host's network interfaces.
type Interface struct {
	net.Interface
	Addresses []Address

	kind   string // as the system names it
	inside bool   // it leads to the host's own containers or virtual machines
	mesh   bool   // it is the tunnel of one of this program's networks
}

// Address is an address of the host, with the length of its subnet.
type Address struct {
	netip.Prefix
	// Unusable marks one that is still being checked, is another host's too, or is on its way out.
	Unusable bool
	// Leased marks one that expires.
	Leased bool
}

// Interfaces is what ReadInterfaces has found, or a part of that.
type Interfaces []Interface

// Named returns the interface with that name, or none.
func (all Interfaces) Named(name string) Interfaces {
	return slices.DeleteFunc(slices.Clone(all), func(i Interface) bool { return i.Name != name })
}

// Without returns all but the interface with that name.
func (all Interfaces) Without(name string) Interfaces {
	return slices.DeleteFunc(slices.Clone(all), func(i Interface) bool { return i.Name == name })
}

// Tunnels returns those for which IsTunnel holds.
func (all Interfaces) Tunnels() Interfaces {
	return slices.DeleteFunc(slices.Clone(all), func(i Interface) bool { return !IsTunnel(i.Name) })
}

// Prefixes returns the interfaces' addresses, with the lengths of their subnets.
func (all Interfaces) Prefixes() (prefixes []netip.Prefix) {
	for _, i := range all {
		for _, a := range i.Addresses {
			prefixes = append(prefixes, a.Prefix)
		}
	}
	return prefixes
}

// plainKinds are those of interfaces that send a packet as it is, and not inside another.
var plainKinds = []string{"", "device", "veth", "netkit", "bridge", "bond", "team", "vlan", "macvlan", "macvtap", "ipvlan", "dsa", "dummy", "ifb", "vrf"}

// MayWrap reports whether one of the interfaces is up, and may be a tunnel.
func (all Interfaces) MayWrap() bool {
	return slices.ContainsFunc(all, func(i Interface) bool { return i.Flags&net.FlagUp != 0 && !slices.Contains(plainKinds, i.kind) })
}

// Has reports whether one of the interfaces has that address.
func (all Interfaces) Has(addr netip.Addr) bool {
	return slices.ContainsFunc(all, func(i Interface) bool {
		return slices.ContainsFunc(i.Addresses, func(a Address) bool { return a.Addr() == addr })
	})
}

// Local is the host's end of a datagram: one of its addresses, and the index of an
// interface. In one that is sent, the system chooses whichever is zero.
type Local struct {
	Addr      netip.Addr
	Interface int
	// Port is that of a socket which serves a single path, or 0 for the node's own.
	Port uint16
}

// widestLAN is the shortest prefix that OnLink takes for a LAN. A wider route with
// no gateway is a way to the internet, such as a PPP link or another VPN.
const widestLAN = 8

// Route is a unicast route of the host's main table.
type Route struct {
	To netip.Prefix
	// Interface is "" for a route with several next hops, whose interfaces Multipath holds.
	Interface string
	Multipath []string
	// OnLink says that there is no gateway.
	OnLink bool
	// Gateway is valid if there is just one, of the route's own family.
	Gateway netip.Addr
	// Gateways holds that one, or those of the several next hops.
	Gateways []netip.Addr
	// GatewayOnLink says that the gateway is a neighbour although no route may lead to it.
	GatewayOnLink bool
	// Learned says that the route may come from DHCP or a router advertisement, and so from anybody on the link.
	Learned bool
}

// IsDefault reports whether the route is for every address of its family.
func (r Route) IsDefault() bool { return r.To.Bits() <= 0 }

// leadsOut reports whether the route is a default one, or the first half of one that is split to overrule another.
func (r Route) leadsOut() bool { return r.IsDefault() || r.To.Addr().IsUnspecified() }

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// prefixOf returns the zero Prefix for nil.
func prefixOf(n *net.IPNet) netip.Prefix {
	p, _ := netip.ParsePrefix(n.String())
	return p
}
