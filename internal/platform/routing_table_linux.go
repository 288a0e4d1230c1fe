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

// The priorities of the routing rules that send unmarked packets to the tunnel:
// without an exit node, and with one.
const (
	subnetPriority = 5300
	exitPriority   = 5310
)

// routeTable keeps a routing table of the tunnel's own, which a rule has every
// packet without the mark look in first. The host's networks are in it as
// "throw" routes, so the longest prefix of the two tables wins.
type routeTable struct{ tunnel string }

// number is far above the numbers that people choose.
func (r routeTable) number() int {
	return 0x45000000 | int(crc32.ChecksumIEEE([]byte(r.tunnel))&0xffffff)
}

func (r routeTable) rules(family int) ([]netlink.Rule, error) {
	rules, err := netlink.RuleListFiltered(family, &netlink.Rule{Table: r.number()}, netlink.RT_FILTER_TABLE)
	// A kernel without IPv6 answers for it with the other families.
	return slices.DeleteFunc(rules, func(rule netlink.Rule) bool { return rule.Family != family }), err
}

func (r routeTable) hasRule() bool {
	rules, _ := r.rules(netlink.FAMILY_V4) // a kernel that cannot list rules has none of ours
	return len(rules) > 0
}

func (r routeTable) apply(p *Plan) error {
	if !p.diverts() {
		return errors.Join(r.setRules(0), r.setRoutes(nil))
	}
	link, err := netlink.LinkByName(r.tunnel)
	if err != nil {
		return fmt.Errorf("find %s: %w", r.tunnel, err)
	}
	into, priority := p.Routes, subnetPriority
	if p.UseExit {
		into, priority = slices.Concat(into, iprange.Internet()), exitPriority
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
func (r routeTable) setRoutes(wanted map[netip.Prefix]netlink.Route) error {
	present, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: r.number()}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return err
	}
	kinds := map[netip.Prefix]int{}
	for _, have := range present {
		kinds[prefixOf(have.Dst)] = have.Type
	}
	var errs error
	for _, kind := range []int{unix.RTN_THROW, unix.RTN_UNICAST} { // no LAN is captured, even briefly
		for to, route := range wanted {
			if route.Type != kind || kinds[to] == kind {
				continue
			}
			route.Table, route.Dst = r.number(), ipNet(to)
			if err := netlink.RouteReplace(&route); err != nil {
				errs = errors.Join(errs, fmt.Errorf("add %s: %w", to, err))
			}
		}
	}
	for _, have := range present {
		if _, keep := wanted[prefixOf(have.Dst)]; keep {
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
func (r routeTable) setRules(priority int) error {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		rule := func(priority int) *netlink.Rule {
			rule := netlink.NewRule()
			rule.Family, rule.Priority, rule.Table = family, priority, r.number()
			rule.Mark, rule.Mask, rule.Invert = mark, new(uint32(mark)), true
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
