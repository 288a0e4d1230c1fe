package address

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// LAN is a range that the host reaches without the tunnel.
type LAN struct {
	Prefix    netip.Prefix
	Interface string
	// Routed marks a range known from a route alone, not from an address of
	// the host's own.
	Routed bool
}

// LANs are all such ranges of one host.
type LANs []LAN

// HostLANs lists the ranges of every interface that is up, but for the tunnel.
func HostLANs(tunnel string) (LANs, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("list the host's interfaces: %w", err)
	}
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list the host's routes: %w", err)
	}
	names := map[int]string{}
	for _, link := range links {
		if a := link.Attrs(); a.Flags&net.FlagUp != 0 && a.Name != tunnel {
			names[a.Index] = a.Name
		}
	}
	var lans LANs
	add := func(n *net.IPNet, link int, routed bool) {
		if p, err := netip.ParsePrefix(n.String()); err == nil && names[link] != "" {
			lans = append(lans, LAN{p.Masked(), names[link], routed})
		}
	}
	for _, a := range addrs {
		add(a.IPNet, a.LinkIndex, false)
	}
	for _, r := range routes {
		add(r.Dst, r.LinkIndex, true)
	}
	return lans, nil
}

// overlapping returns the LANs that share addresses with subnet. A route wider
// than the subnet is not among them: like the default route, it only says
// where to send what nothing else claims.
func (ls LANs) overlapping(subnet netip.Prefix) LANs {
	return slices.DeleteFunc(slices.Clone(ls), func(l LAN) bool {
		return !l.Prefix.Overlaps(subnet) || l.Routed && l.Prefix.Bits() < subnet.Bits()
	})
}

// cover reports whether one LAN holds all of subnet.
func (ls LANs) cover(subnet netip.Prefix) bool {
	return slices.ContainsFunc(ls.overlapping(subnet), func(l LAN) bool { return l.Prefix.Bits() <= subnet.Bits() })
}

// holding returns the first LAN that a lies in.
func (ls LANs) holding(a netip.Addr) (LAN, bool) {
	for _, l := range ls {
		if l.Prefix.Contains(a) {
			return l, true
		}
	}
	return LAN{}, false
}

// clash returns the LAN that would suffer if p went on the tunnel.
//
// An address inside a LAN would take that neighbour's traffic and answer its
// ARP requests. Any other overlap is a LAN narrower than the subnet, whose
// route the kernel prefers to the tunnel's.
func (ls LANs) clash(p netip.Prefix) (LAN, bool) {
	return ls.overlapping(p.Masked()).holding(p.Addr())
}
