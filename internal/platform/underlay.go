package platform

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
)

// Underlay is the state of the host's network, leaving out the tunnel.
type Underlay struct {
	// Subnets are the addresses in use, those of the default routes first.
	Subnets []netip.Prefix
	// LANs are the interfaces that have such an address and carry multicast, but for other networks' tunnels.
	LANs []net.Interface
	// Route4 and Route6 are the default routes.
	Route4, Route6 DefaultRoute
}

// DefaultRoute is where packets for the Internet go. The zero value is nowhere.
type DefaultRoute struct{ Gateway, Source netip.Addr }

// Equal reports whether nothing differs that a connection could notice.
func (u Underlay) Equal(other Underlay) bool {
	return u.Route4 == other.Route4 && u.Route6 == other.Route6 && slices.Equal(u.Subnets, other.Subnets) &&
		slices.EqualFunc(u.LANs, other.LANs, func(a, b net.Interface) bool { return a.Index == b.Index })
}

// ReadUnderlay returns the present state. An interface is left out if tunnel reports
// true for any of its addresses.
func ReadUnderlay(tunnel func(name string, addr netip.Addr) bool) (Underlay, error) {
	interfaces, err := ReadInterfaces()
	if err != nil {
		return Underlay{}, err
	}
	var u Underlay
	for _, i := range interfaces {
		var subnets []netip.Prefix
		for _, a := range i.Addresses {
			if a.Addr().IsGlobalUnicast() && !a.Unusable {
				subnets = append(subnets, a.Prefix)
			}
		}
		if i.Flags&net.FlagRunning == 0 || slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return tunnel(i.Name, p.Addr()) }) {
			continue
		}
		u.Subnets = append(u.Subnets, subnets...)
		if len(subnets) > 0 && !i.mesh && i.Flags&(net.FlagMulticast|net.FlagPointToPoint|net.FlagLoopback) == net.FlagMulticast {
			u.LANs = append(u.LANs, i.Interface)
		}
	}
	// The kernel is only asked where it would send: nothing goes to these addresses.
	u.Route4, u.Route6 = u.defaultRoute("198.51.100.1"), u.defaultRoute("2001:db8::1")
	slices.SortFunc(u.Subnets, func(a, b netip.Prefix) int { return cmp.Or(u.rank(a)-u.rank(b), a.Addr().Compare(b.Addr())) })
	return u, nil
}

func (u Underlay) defaultRoute(far string) DefaultRoute {
	if route := routeTo(net.ParseIP(far)); u.Has(route.Source) {
		return route
	}
	return DefaultRoute{}
}

func (u Underlay) rank(p netip.Prefix) int {
	if p.Addr() == u.Route4.Source || p.Addr() == u.Route6.Source {
		return 0
	}
	return 1
}

// Has reports whether addr is one of the host's own.
func (u Underlay) Has(addr netip.Addr) bool {
	return slices.ContainsFunc(u.Subnets, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// Near reports whether addr is in one of the host's subnets.
func (u Underlay) Near(addr netip.Addr) bool {
	return slices.ContainsFunc(u.Subnets, func(p netip.Prefix) bool { return p.Contains(addr) })
}
