package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/internal/platform"
)

// LAN is a range that the host reaches without the tunnel.
type LAN struct {
	Prefix    netip.Prefix
	Interface string
	// Routed marks a range known from a route alone, not from an address of
	// the host's own.
	Routed bool
	// Role is set for one address that the host needs, on whichever interface.
	Role Role
}

func single(a netip.Addr, role Role) LAN {
	return LAN{Prefix: netip.PrefixFrom(a, a.BitLen()), Routed: true, Role: role}
}

// String names it in a message.
func (l LAN) String() string {
	if l.Role != "" {
		return fmt.Sprintf("%s %s", l.Role, l.Prefix.Addr())
	}
	return fmt.Sprintf("network %s on %s", l.Prefix, l.Interface)
}

// LANs are all such ranges of one host.
type LANs []LAN

// HostLANs lists the ranges and gateways of every interface that is up, but for the tunnel.
func HostLANs(tunnel string) (lans LANs, err error) {
	interfaces, listErr := platform.ReadInterfaces()
	routes, routeErr := interfaces.Routes()
	up, ethernet, seen := map[string]bool{}, map[string]bool{}, map[netip.Addr]bool{}
	for _, i := range interfaces.Without(tunnel) {
		ethernet[i.Name] = len(i.HardwareAddr) == 6
		if up[i.Name] = i.Flags&net.FlagUp != 0; up[i.Name] {
			for _, a := range i.Addresses {
				lans = append(lans, LAN{Prefix: a.Masked(), Interface: i.Name})
			}
		}
	}
	for _, r := range routes {
		if up[r.Interface] {
			lans = append(lans, LAN{Prefix: r.To, Interface: r.Interface, Routed: true})
		}
		// On an IP-in-IP tunnel, a gateway is the far end, which may well be a member.
		if slices.ContainsFunc(append(r.Multipath, r.Interface), func(name string) bool { return ethernet[name] }) && !slices.Contains(r.Multipath, tunnel) {
			for _, gateway := range r.Gateways {
				if !seen[gateway] {
					seen[gateway], lans = true, append(lans, single(gateway, Gateway))
				}
			}
		}
	}
	return lans, errors.Join(listErr, routeErr)
}

// NoLANs takes the place of HostLANs for a device that is not the host's.
func NoLANs(string) (LANs, error) { return nil, nil }

// overlapping returns the LANs that share addresses with subnet. A route wider
// than the subnet is not among them: like the default route, it only says
// where to send what nothing else claims.
func (ls LANs) overlapping(subnet netip.Prefix) LANs {
	return slices.DeleteFunc(slices.Clone(ls), func(l LAN) bool {
		return !l.Prefix.Overlaps(subnet) || l.Routed && l.Prefix.Bits() < subnet.Bits()
	})
}

// networks leaves out the single addresses that have a Role.
func (ls LANs) networks() LANs {
	return slices.DeleteFunc(slices.Clone(ls), func(l LAN) bool { return l.Role != "" })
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
