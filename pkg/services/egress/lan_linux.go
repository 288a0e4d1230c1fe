package egress

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// widestLAN is the shortest prefix that is taken for a LAN. A wider route with no gateway is a way to the internet,
// such as a PPP link or another VPN.
const widestLAN = 8

// onLink reports whether the host reaches addr with no router between them. The host's own prefixes do not tell: with
// DHCPv6 and in many clouds it has a lone address, and a route to its neighbours.
func onLink(addr netip.Addr) (bool, error) {
	matches, err := netlink.RouteGetWithOptions(addr.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
	if errors.Is(err, unix.ENETUNREACH) {
		return false, nil
	}
	return slices.ContainsFunc(matches, func(r netlink.Route) bool {
		if r.Gw != nil || r.Via != nil || r.MultiPath != nil || r.Dst == nil {
			return false
		}
		bits, _ := r.Dst.Mask.Size()
		return bits >= widestLAN
	}), err
}
