package address

import (
	"errors"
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
}

// LANs are all such ranges of one host.
type LANs []LAN

// HostLANs lists the ranges of every interface that is up, but for the tunnel.
func HostLANs(tunnel string) (lans LANs, err error) {
	interfaces, listErr := platform.ReadInterfaces()
	routes, routeErr := interfaces.Routes()
	up := map[string]bool{}
	for _, i := range interfaces.Without(tunnel) {
		if up[i.Name] = i.Flags&net.FlagUp != 0; up[i.Name] {
			for _, a := range i.Addresses {
				lans = append(lans, LAN{a.Masked(), i.Name, false})
			}
		}
	}
	for _, r := range routes {
		if up[r.Interface] {
			lans = append(lans, LAN{r.To, r.Interface, true})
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
