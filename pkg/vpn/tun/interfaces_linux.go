package tun

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
)

var (
	// A container's uplink is a veth too, and has such a name.
	uplinkName = regexp.MustCompile(`^(eth|host|net)\d`)
	// These are how Calico, Cilium, the clouds' plugins, kind and systemd-nspawn name the veth to a container that is on no bridge.
	containerName = regexp.MustCompile(`^(cali|lxc|eni|gke|azv|veth)[0-9a-f]{7,}$|^ve-`)
)

// hostInterface is one of the host's other interfaces.
type hostInterface struct {
	name string
	// inside says that it leads only to the host's own containers or virtual machines.
	inside   bool
	isTunnel bool
	subnets  []netip.Prefix // its addresses, with their lengths
}

// mayReach reports whether packets for one of the tunnel's addresses may come by this interface.
func (i hostInterface) mayReach(addr netip.Addr) bool {
	return i.inside || slices.ContainsFunc(i.subnets, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// within returns the interface's subnets that lie in an overlay subnet. They
// stay its own, or the host would lose that LAN. No LAN has a network's IPv6
// prefix by chance, so that is shared only with another tunnel.
func (i hostInterface) within(overlay netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(i.subnets), func(p netip.Prefix) bool {
		return p.Bits() < overlay.Bits() || !overlay.Contains(p.Addr()) || p.Addr().Is6() && !i.isTunnel
	})
}

// hostInterfaces lists all but loopback and the tunnel.
func hostInterfaces(tunnel string) (all []hostInterface, err error) {
	links, linkErr := netlink.LinkList()
	addrs, addrErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
	routes, routeErr := netlink.RouteList(nil, netlink.FAMILY_ALL)
	uplinks := map[int]bool{}
	for _, route := range routes {
		if route.Dst != nil && !route.Dst.IP.IsUnspecified() {
			continue
		}
		uplinks[route.LinkIndex] = true
		for _, hop := range route.MultiPath {
			uplinks[hop.LinkIndex] = true
		}
	}
	for _, link := range links {
		attrs := link.Attrs()
		if attrs.Name == tunnel || attrs.Flags&net.FlagLoopback != 0 {
			continue
		}
		i := hostInterface{
			name: attrs.Name, isTunnel: link.Type() == "tuntap",
			inside: linkErr == nil && routeErr == nil && !uplinks[attrs.Index] && leadsInside(link, links),
		}
		for _, a := range addrs {
			if subnet, err := netip.ParsePrefix(a.IPNet.String()); err == nil && a.LinkIndex == attrs.Index {
				i.subnets = append(i.subnets, subnet)
			}
		}
		all = append(all, i)
	}
	return all, errors.Join(linkErr, addrErr, routeErr)
}

// leadsInside reports whether a link is a container's, or a bridge whose ports all belong to containers or virtual machines.
func leadsInside(link netlink.Link, links []netlink.Link) bool {
	toOtherNamespace := func(l netlink.Link) bool { return l.Type() == "veth" && l.Attrs().NetNsID >= 0 }
	if link.Type() != "bridge" {
		return toOtherNamespace(link) && link.Attrs().MasterIndex == 0 && containerName.MatchString(link.Attrs().Name)
	}
	ports := slices.DeleteFunc(slices.Clone(links), func(l netlink.Link) bool { return l.Attrs().MasterIndex != link.Attrs().Index })
	return len(ports) > 0 && !slices.ContainsFunc(ports, func(port netlink.Link) bool {
		return port.Type() != "tuntap" && !toOtherNamespace(port) || uplinkName.MatchString(port.Attrs().Name)
	})
}
