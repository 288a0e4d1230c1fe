package host

import (
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform/nft"
	"github.com/mudler/edgevpn/internal/platform/underlay"
)

// routing keeps a routing table of the tunnel's own, which a rule has every
// packet without underlay.Mark look in first. The host's networks are in it as
// "throw" routes, so the longest prefix of the two tables wins.
type routing struct{ tunnel string }

// table is far above the numbers that people choose.
func (r routing) table() int { return 0x45000000 | int(crc32.ChecksumIEEE([]byte(r.tunnel))&0xffffff) }

func (r routing) rules(family int) ([]netlink.Rule, error) {
	rules, err := netlink.RuleListFiltered(family, &netlink.Rule{Table: r.table()}, netlink.RT_FILTER_TABLE)
	// A kernel without IPv6 answers for it with the other families.
	return slices.DeleteFunc(rules, func(rule netlink.Rule) bool { return rule.Family != family }), err
}

func (r routing) hasRule() bool {
	rules, _ := r.rules(netlink.FAMILY_V4) // a kernel that cannot list rules has none of ours
	return len(rules) > 0
}

func (r routing) lans() (lans []LAN, err error) {
	tunnel, err := netlink.LinkByName(r.tunnel)
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", r.tunnel, err)
	}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list the host's routes: %w", err)
	}
	names, leased, err := readLinks()
	if err != nil {
		return nil, fmt.Errorf("list the host's interfaces: %w", err)
	}
	for _, route := range routes {
		if route.Type != unix.RTN_UNICAST || route.LinkIndex == tunnel.Attrs().Index {
			continue
		}
		lan := LAN{
			Prefix: destination(route), Interface: names[route.LinkIndex],
			OnLink: route.Gw == nil && route.Via == nil && route.MultiPath == nil, Learned: learned(route, leased[route.LinkIndex]),
		}
		if lan.Prefix.Bits() > 0 {
			lans = append(lans, lan)
		}
		// Such a gateway is a neighbour that no route leads to.
		if gateway, ok := netip.AddrFromSlice(route.Gw); ok && route.Flags&unix.RTNH_F_ONLINK != 0 {
			lan.Prefix, lan.OnLink = nft.Only(gateway.Unmap()), true
			lans = append(lans, lan)
		}
	}
	return lans, nil
}

// readLinks returns, by index, each interface's name, and whether it has an IPv4 address that expires.
func readLinks() (names map[int]string, leased map[int]bool, err error) {
	links, linkErr := netlink.LinkList()
	addrs, addrErr := netlink.AddrList(nil, netlink.FAMILY_V4)
	names, leased = map[int]string{}, map[int]bool{}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	for _, a := range addrs {
		leased[a.LinkIndex] = leased[a.LinkIndex] || a.Flags&unix.IFA_F_PERMANENT == 0
	}
	return names, leased, errors.Join(linkErr, addrErr)
}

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

func destination(route netlink.Route) netip.Prefix {
	if route.Dst == nil {
		return netip.Prefix{}
	}
	prefix, _ := netip.ParsePrefix(route.Dst.String())
	return prefix
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func (r routing) apply(p *Plan) error {
	if !p.diverts() {
		return errors.Join(r.setRules(0), r.setRoutes(nil))
	}
	link, err := netlink.LinkByName(r.tunnel)
	if err != nil {
		return fmt.Errorf("find %s: %w", r.tunnel, err)
	}
	into, priority := p.Routes, underlay.SubnetPriority
	if p.UseExit {
		into, priority = slices.Concat(into, Internet()), underlay.ExitPriority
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
	return errors.Join(r.setRoutes(wanted), r.setRules(priority))
}

// setRoutes changes only what differs, since each change wakes the host's watchers, ours among them.
func (r routing) setRoutes(wanted map[netip.Prefix]netlink.Route) error {
	present, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: r.table()}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return err
	}
	kinds := map[netip.Prefix]int{}
	for _, have := range present {
		kinds[destination(have)] = have.Type
	}
	var errs error
	for _, kind := range []int{unix.RTN_THROW, unix.RTN_UNICAST} { // no LAN is captured, even briefly
		for to, route := range wanted {
			if route.Type != kind || kinds[to] == kind {
				continue
			}
			route.Table, route.Dst = r.table(), ipNet(to)
			if err := netlink.RouteReplace(&route); err != nil {
				errs = errors.Join(errs, fmt.Errorf("add %s: %w", to, err))
			}
		}
	}
	for _, have := range present {
		if _, keep := wanted[destination(have)]; keep {
			continue
		}
		err := netlink.RouteDel(&netlink.Route{Table: have.Table, Dst: have.Dst, Type: have.Type, Scope: have.Scope})
		if err != nil && !errors.Is(err, unix.ESRCH) {
			errs = errors.Join(errs, fmt.Errorf("remove %s: %w", have.Dst, err))
		}
	}
	return errs
}

// setRules leaves each family with one rule of that priority, or none for 0.
func (r routing) setRules(priority int) error {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		rule := func(priority int) *netlink.Rule {
			rule := netlink.NewRule()
			rule.Family, rule.Priority, rule.Table = family, priority, r.table()
			rule.Mark, rule.Mask, rule.Invert = underlay.Mark, new(uint32(underlay.Mark)), true
			return rule
		}
		present, err := r.rules(family)
		if err == nil && priority != 0 && !slices.ContainsFunc(present, func(have netlink.Rule) bool { return have.Priority == priority }) {
			err = netlink.RuleAdd(rule(priority))
		}
		for _, have := range present {
			if err == nil && have.Priority != priority {
				err = netlink.RuleDel(rule(have.Priority))
			}
		}
		if err != nil && (family == netlink.FAMILY_V4 || !errors.Is(err, unix.EAFNOSUPPORT)) {
			return fmt.Errorf("set the routing rule: %w", err)
		}
	}
	return nil
}
