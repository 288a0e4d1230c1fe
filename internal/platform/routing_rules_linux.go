package platform

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The priorities of our routing rules, unless another's rule makes them move ahead.
// One network's subnets come before another's exit.
const (
	bypassPriority = 5299
	subnetPriority = 5300
	exitPriority   = 5310
)

// routingRule is one of a tunnel's. Each names the tunnel's table, if only as its label.
type routingRule struct {
	priority int
	mark     Mark
	unless   bool // it is for the packets without the mark
	to       netip.Prefix
	port     uint16 // at to
	skipTo   int    // a priority to go on at, in place of looking in the table
	protocol uint8
}

// wantedRules puts ours before those that could take our traffic. A rule that is added
// without a priority, as wg-quick's are, comes before all others, so no fixed one would do.
func wantedRules(p *Plan, family int) (rules []routingRule) {
	at := p.Others.v4
	if family == netlink.FAMILY_V6 {
		at = p.Others.v6
	}
	add := func(usual, lead int, rule routingRule) {
		if rule.priority = usual; at.first != 0 {
			rule.priority = min(usual, at.first-lead)
		}
		// systemd-networkd removes the rules of others, but for the kernel's.
		rule.priority, rule.protocol = max(rule.priority, at.local), unix.RTPROT_KERNEL
		if rule.skipTo == 0 || rule.skipTo > rule.priority {
			rules = append(rules, rule)
		}
	}
	ofFamily := func(p netip.Prefix) bool { return p.Addr().Is4() == (family == netlink.FAMILY_V4) }
	for _, own := range withoutSpared(p.Spared, p.Overlay...) {
		if ofFamily(own) && at.hides(own) {
			add(bypassPriority, 3, routingRule{to: own, skipTo: mainPriority})
		}
	}
	if !p.diverts() {
		return rules
	}
	for _, m := range p.Others.Marks {
		if at.first != 0 {
			add(bypassPriority, 3, routingRule{mark: m, skipTo: at.first})
		}
	}
	for _, s := range p.Spared {
		if s.Routed && ofFamily(s.Prefix()) && !p.UseExit { // an exit answers in its place
			add(bypassPriority, 3, routingRule{to: s.Prefix(), port: portDNS, skipTo: cmp.Or(at.first, mainPriority)})
			add(bypassPriority, 3, routingRule{to: s.Prefix(), port: portDNSOverTLS, skipTo: cmp.Or(at.first, mainPriority)})
		}
	}
	if unmarked := (routingRule{mark: Mark{mark, markMask}, unless: true}); p.UseExit {
		add(exitPriority, 1, unmarked)
	} else {
		add(subnetPriority, 2, unmarked)
	}
	return rules
}

func wantsRules(p *Plan) bool {
	return len(wantedRules(p, netlink.FAMILY_V4))+len(wantedRules(p, netlink.FAMILY_V6)) > 0
}

func (r routeTable) rules(family int) (rules []routingRule, err error) {
	all, err := listRules(family)
	for _, have := range all {
		if have.Table == r.number() {
			port := cmp.Or(have.Dport, &netlink.RulePortRange{}).Start
			rules = append(rules, routingRule{have.Priority, markOf(have), have.Invert, prefixOf(have.Dst), port, max(have.Goto, 0), have.Protocol})
		}
	}
	return rules, err
}

func (r routeTable) hasRule() bool {
	v4, _ := r.rules(netlink.FAMILY_V4) // a kernel that cannot list rules has none of ours
	v6, _ := r.rules(netlink.FAMILY_V6)
	return len(v4)+len(v6) > 0
}

func (r routeTable) message(family int, rule routingRule) *netlink.Rule {
	m := netlink.NewRule()
	m.Family, m.Priority, m.Table, m.Protocol = family, rule.priority, r.number(), rule.protocol
	m.Invert, m.Dst = rule.unless, ipNet(rule.to)
	if rule.mark.Mask != 0 {
		m.Mark, m.Mask = rule.mark.Value, &rule.mark.Mask
	}
	if rule.port != 0 {
		m.Dport = netlink.NewRulePortRange(rule.port, rule.port)
	}
	if rule.skipTo != 0 {
		m.Goto = rule.skipTo
	}
	return m
}

// setRules leaves the host with just the plan's rules, whichever release made the others.
func (r routeTable) setRules(p *Plan) error {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		err := r.setFamilyRules(family, wantedRules(p, family))
		if err != nil && (family == netlink.FAMILY_V4 || !errors.Is(err, unix.EAFNOSUPPORT)) {
			return fmt.Errorf("set the routing rules: %w", err)
		}
	}
	return nil
}

// setFamilyRules adds before it removes, so that no packet finds neither.
func (r routeTable) setFamilyRules(family int, wanted []routingRule) error {
	present, err := r.rules(family)
	// The kernel tells no two rules apart by where they skip to, so such a one must go first.
	present = slices.DeleteFunc(present, func(have routingRule) bool {
		stale := have.skipTo != 0 && !slices.Contains(wanted, have)
		if stale {
			err = errors.Join(err, netlink.RuleDel(r.message(family, have)))
		}
		return stale
	})
	for _, rule := range wanted {
		if err == nil && !slices.Contains(present, rule) {
			err = netlink.RuleAdd(r.message(family, rule))
		}
	}
	for _, have := range present {
		if err == nil && !slices.Contains(wanted, have) {
			err = netlink.RuleDel(r.message(family, have))
		}
	}
	return err
}
