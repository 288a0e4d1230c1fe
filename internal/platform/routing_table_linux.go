package platform

import (
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/iprange"
)

// routeTable keeps a routing table of the tunnel's own, which a rule has every
// packet without the mark look in first. The host's networks are in it as
// "throw" routes, so the longest prefix of the two tables wins.
type routeTable struct{ tunnel string }

// tunnelTables is the first byte of every tunnel's table, far above the numbers that people choose.
const tunnelTables = 0x45

func isTunnelTable(number int) bool { return number>>24 == tunnelTables }

func (r routeTable) number() int {
	return tunnelTables<<24 | int(crc32.ChecksumIEEE([]byte(r.tunnel))&0xffffff)
}

func (r routeTable) apply(p *Plan) error {
	if !p.diverts() {
		return errors.Join(r.setRules(p), r.setRoutes(nil))
	}
	link, err := netlink.LinkByName(r.tunnel)
	if err != nil {
		return fmt.Errorf("find %s: %w", r.tunnel, err)
	}
	into := p.Routes
	if p.UseExit {
		into = slices.Concat(into, iprange.Internet())
	}
	wanted := map[netip.Prefix]netlink.Route{}
	for _, to := range into {
		// An interface without an IPv6 address takes no such route. The firewall then refuses the packets.
		if link.Attrs().Flags&net.FlagUp != 0 && (to.Addr().Is4() || slices.ContainsFunc(p.Overlay, func(own netip.Prefix) bool { return own.Addr().Is6() })) {
			wanted[to] = netlink.Route{Type: unix.RTN_UNICAST, LinkIndex: link.Attrs().Index, Scope: netlink.SCOPE_LINK}
		}
	}
	for _, to := range p.Direct {
		for covering, route := range wanted {
			if route.Type == unix.RTN_UNICAST && covering.Overlaps(to) {
				wanted[to] = netlink.Route{Type: unix.RTN_THROW}
				break
			}
		}
	}
	return errors.Join(r.setRoutes(wanted), r.setRules(p))
}

// setRoutes changes only what differs, since each change wakes the host's watchers, ours among them.
func (r routeTable) setRoutes(wanted map[netip.Prefix]netlink.Route) error {
	present, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: r.number()}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return err
	}
	kinds := map[netip.Prefix]int{}
	for _, have := range present {
		if have.Protocol == unix.RTPROT_KERNEL {
			kinds[prefixOf(have.Dst)] = have.Type
		}
	}
	var errs error
	for _, kind := range []int{unix.RTN_THROW, unix.RTN_UNICAST} { // no LAN is captured, even briefly
		for to, route := range wanted {
			if route.Type != kind || kinds[to] == kind {
				continue
			}
			// systemd-networkd removes the routes of others, but for the kernel's.
			route.Table, route.Dst, route.Protocol = r.number(), ipNet(to), unix.RTPROT_KERNEL
			if err := netlink.RouteReplace(&route); err != nil {
				errs = errors.Join(errs, fmt.Errorf("add %s: %w", to, err))
			}
		}
	}
	for _, have := range present {
		if _, keep := wanted[prefixOf(have.Dst)]; keep {
			continue
		}
		err := netlink.RouteDel(&netlink.Route{Table: have.Table, Dst: have.Dst, Type: have.Type, Scope: have.Scope, Protocol: have.Protocol})
		if err != nil && !errors.Is(err, unix.ESRCH) {
			errs = errors.Join(errs, fmt.Errorf("remove %s: %w", have.Dst, err))
		}
	}
	return errs
}
