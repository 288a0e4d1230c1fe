package address

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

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
