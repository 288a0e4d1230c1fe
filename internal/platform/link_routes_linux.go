package platform

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/iprange"
)

func (l *linuxLink) sparesIn(subnet netip.Prefix) bool {
	return slices.ContainsFunc(l.spared, func(s Spared) bool { return subnet.Contains(s.Addr) })
}

// setRoutes leads the link's subnets to it. Around a spared address that takes several routes
// in place of the kernel's one. The address then goes the way that it would without us,
// whichever that is at the time, and a crash leaves nothing, since routes go with their interface.
func (l *linuxLink) setRoutes(link netlink.Link) error {
	if link.Attrs().MasterIndex != 0 { // a VRF has them in a table of its own
		return nil
	}
	all, err := dump("routes", func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return err
	}
	var present, others []netlink.Route
	for _, r := range all {
		if r.LinkIndex == l.index {
			present = append(present, r)
		} else {
			others = append(others, r)
		}
	}
	var wanted []netip.Prefix
	for _, own := range l.own {
		for _, to := range l.routedPart(own, others) {
			if wanted = append(wanted, to); !slices.ContainsFunc(present, func(r netlink.Route) bool { return prefixOf(r.Dst) == to }) {
				err = errors.Join(err, l.addRoute(own, to))
			}
		}
	}
	for _, r := range present {
		if to := prefixOf(r.Dst); !slices.Contains(wanted, to) && l.isOwnRoute(r) {
			err = errors.Join(err, netlink.RouteDel(&netlink.Route{LinkIndex: l.index, Dst: r.Dst, Scope: r.Scope, Priority: r.Priority}))
		}
	}
	return err
}

// routedPart returns the prefixes that lead to the link for one of its addresses.
func (l *linuxLink) routedPart(own netip.Prefix, others []netlink.Route) (parts []netip.Prefix) {
	if own.IsSingleIP() || own.Addr().Is6() && l.noIPv6 {
		return nil
	} else if !l.sparesIn(own) {
		return []netip.Prefix{own.Masked()}
	}
	// The host's narrower routes would win against the whole subnet, and so must against its parts.
	var narrower []netip.Prefix
	for _, r := range others {
		if to := prefixOf(r.Dst); to.Bits() > own.Bits() && own.Overlaps(to) {
			narrower = append(narrower, to)
		}
	}
	return withoutSpared(l.spared, iprange.Without(own, narrower...)...)
}

// addRoute says that the route is the kernel's, since systemd-networkd removes all others.
func (l *linuxLink) addRoute(own, to netip.Prefix) error {
	route := &netlink.Route{LinkIndex: l.index, Dst: ipNet(to), Protocol: unix.RTPROT_KERNEL, Scope: netlink.SCOPE_LINK}
	if own.Addr().Is4() {
		route.Src = own.Addr().AsSlice() // with which it goes
	} else {
		route.Priority = partMetric6
	}
	if err := netlink.RouteAppend(route); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a route to %s: %w", to, err)
	}
	return nil
}

// partMetric6 tells our IPv6 routes from the kernel's, which have 256.
const partMetric6 = 255

// isOwnRoute reports whether a route of the link's is there for our addresses, and not for one of the user's.
func (l *linuxLink) isOwnRoute(r netlink.Route) bool {
	return r.Protocol == unix.RTPROT_KERNEL && (r.Family == netlink.FAMILY_V6 && r.Priority == partMetric6 ||
		slices.ContainsFunc(l.own, func(own netip.Prefix) bool {
			return !own.IsSingleIP() && (addrOf(r.Src) == own.Addr() || prefixOf(r.Dst) == own.Masked())
		}))
}
