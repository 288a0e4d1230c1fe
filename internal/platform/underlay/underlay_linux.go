package underlay

import (
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Control marks a socket, and fits net.Dialer. A process that may not set marks
// may not set routes either, so a refusal is no error.
func Control(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, Mark) })
}

// Diverted reports whether an exit node takes the host's unmarked packets, or they are held back for one.
func Diverted() bool {
	rules, _ := netlink.RuleList(netlink.FAMILY_V4)
	if slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Priority == ExitPriority && r.Mark == Mark }) {
		return true
	}
	chains, _ := new(nftables.Conn).ListChainsOfTableFamily(nftables.TableFamilyINet)
	return slices.ContainsFunc(chains, func(c *nftables.Chain) bool { return c.Name == ExitChain })
}

// gateways lists those of the host's default routes.
func gateways() (all []netip.Addr) {
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_ALL)
	for _, route := range routes {
		if gateway, ok := netip.AddrFromSlice(route.Gw); ok && (route.Dst == nil || route.Dst.IP.IsUnspecified()) {
			all = append(all, gateway.Unmap().WithZone(strconv.Itoa(route.LinkIndex)))
		}
	}
	return all
}
