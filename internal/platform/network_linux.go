package platform

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var (
	// A container's uplink is a veth too, and has such a name.
	uplinkName = regexp.MustCompile(`^(eth|host|net)\d`)
	// These are how Calico, Cilium, the clouds' plugins, kind and systemd-nspawn name the veth to a container that is on no bridge.
	containerName = regexp.MustCompile(`^(cali|lxc|eni|gke|azv|veth)[0-9a-f]{7,}$|^ve-`)
)

// dump asks again, a few times, for a list that changed while the kernel was sending it.
func dump[T any](what string, list func() ([]T, error)) (all []T, err error) {
	for range 4 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		err = fmt.Errorf("list the host's %s: %w", what, err)
	}
	return all, err
}

// ReadInterfaces lists the host's interfaces. With an error it still returns what it could read.
func ReadInterfaces() (all Interfaces, err error) {
	links, linkErr := dump("interfaces", netlink.LinkList)
	addrs, addrErr := dump("addresses", func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	byIndex := map[int][]Address{}
	for _, a := range addrs {
		own := prefixOf(a.IPNet)
		if peer := prefixOf(a.Peer); peer.Contains(own.Addr()) { // the length of the subnet goes with the peer
			own = netip.PrefixFrom(own.Addr(), peer.Bits())
		}
		byIndex[a.LinkIndex] = append(byIndex[a.LinkIndex], Address{
			Prefix: own, Leased: a.Flags&unix.IFA_F_PERMANENT == 0,
			Unusable: a.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED|unix.IFA_F_DEPRECATED) != 0,
		})
	}
	for _, link := range links {
		a := link.Attrs()
		all = append(all, Interface{
			Interface: net.Interface{Index: a.Index, MTU: a.MTU, Name: a.Name, HardwareAddr: a.HardwareAddr, Flags: a.Flags},
			Addresses: byIndex[a.Index], kind: link.Type(), inside: leadsInside(link, links), mesh: a.Group == tunnelGroup,
		})
	}
	return all, errors.Join(linkErr, addrErr)
}

// Routes lists the host's routes, given all its interfaces. With an error it still returns what it could read.
func (all Interfaces) Routes() (routes []Route, err error) {
	names, leased := map[int]string{}, map[int]bool{}
	for _, i := range all {
		names[i.Index] = i.Name
		leased[i.Index] = slices.ContainsFunc(i.Addresses, func(a Address) bool { return a.Leased && a.Addr().Is4() })
	}
	present, err := dump("routes", func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	for _, r := range present {
		if r.Type != unix.RTN_UNICAST {
			continue
		}
		route := Route{
			To: prefixOf(r.Dst), Interface: names[r.LinkIndex], OnLink: hasNoGateway(r), Learned: learned(r, leased[r.LinkIndex]),
			Gateway: addrOf(r.Gw), GatewayOnLink: r.Gw != nil && r.Flags&unix.RTNH_F_ONLINK != 0,
		}
		gateways := []netip.Addr{route.Gateway}
		for _, hop := range r.MultiPath {
			route.Multipath, gateways = append(route.Multipath, names[hop.LinkIndex]), append(gateways, addrOf(hop.Gw))
		}
		route.Gateways = slices.DeleteFunc(gateways, func(a netip.Addr) bool { return !a.IsValid() })
		routes = append(routes, route)
	}
	return routes, err
}

func hasNoGateway(r netlink.Route) bool { return r.Gw == nil && r.Via == nil && r.MultiPath == nil }

func learned(route netlink.Route, leased bool) bool {
	switch int(route.Protocol) {
	case unix.RTPROT_DHCP, unix.RTPROT_RA, unix.RTPROT_KERNEL: // the kernel's come from a netmask or an advertised prefix
		return true
	case unix.RTPROT_BOOT: // dhclient's script runs a plain `ip route add`
		return leased && route.Family == netlink.FAMILY_V4
	default:
		return false
	}
}

// OnLink reports whether the host reaches addr with no router between them. The host's own prefixes
// do not tell: with DHCPv6 and in many clouds it has a lone address, and a route to its neighbours.
func OnLink(addr netip.Addr) (bool, error) {
	matches, err := netlink.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	if errors.Is(err, unix.ENETUNREACH) {
		return false, nil
	}
	return slices.ContainsFunc(matches, func(r netlink.Route) bool { return hasNoGateway(r) && prefixOf(r.Dst).Bits() >= widestLAN }), err
}

// routeTo asks the kernel how it would send a marked packet to far.
func routeTo(far net.IP) DefaultRoute {
	routes, err := netlink.RouteGetWithOptions(far, &netlink.RouteGetOptions{Mark: mark})
	if err != nil || len(routes) == 0 {
		return DefaultRoute{}
	}
	return DefaultRoute{addrOf(routes[0].Gw), addrOf(routes[0].Src)}
}

// ipNet returns nil for the zero Prefix.
func ipNet(p netip.Prefix) *net.IPNet {
	if !p.IsValid() {
		return nil
	}
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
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
