package platform

import (
	"errors"
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// guardRule is a routing rule that discards what comes by an interface, from a prefix or else to one.
type guardRule struct {
	input    string
	from, to netip.Prefix
}

// routingRules enforce a boundary for arriving packets. ARP asks the same rules before it answers.
func (b boundary) routingRules() (rules []guardRule) {
	for _, other := range b.others {
		for _, own := range b.own {
			if !other.mayReach(own.Addr()) {
				rules = append(rules, guardRule{input: other.Name, to: netip.PrefixFrom(own.Addr(), own.Addr().BitLen())})
			}
			if len(other.within(own)) > 0 {
				continue
			}
			for _, from := range withoutSpared(b.spared, own) {
				rules = append(rules, guardRule{input: other.Name, from: from})
			}
		}
	}
	return rules
}

// applyGuardRules makes the tunnel's routing rules those of b. They name a table, which they never look in, as their label.
func applyGuardRules(b boundary) (err error) {
	label, wanted := 0x46000000|int(crc32.ChecksumIEEE([]byte(b.tunnel))&0xffffff), b.routingRules()
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		ofFamily := slices.DeleteFunc(slices.Clone(wanted), func(r guardRule) bool {
			return (r.from.Addr().Is4() || r.to.Addr().Is4()) != (family == netlink.FAMILY_V4)
		})
		err = errors.Join(err, setGuardRules(family, label, ofFamily))
	}
	return err
}

func setGuardRules(family, label int, wanted []guardRule) error {
	present, err := netlink.RuleList(family)
	if err != nil {
		return err
	}
	message := func(r guardRule, protocol uint8) *netlink.Rule {
		rule := netlink.NewRule()
		rule.Family, rule.Priority, rule.Table, rule.Type = family, 0, label, nl.FR_ACT_BLACKHOLE
		rule.IifName, rule.Src, rule.Dst = r.input, ipNet(r.from), ipNet(r.to)
		rule.Protocol = protocol
		return rule
	}
	var pastLocal, misplaced bool
	for _, have := range present {
		pastLocal = pastLocal || have.Table == unix.RT_TABLE_LOCAL && have.Priority <= 0
		if have.Table != label || have.Family != family {
			continue
		}
		rule := guardRule{have.IifName, prefixOf(have.Src), prefixOf(have.Dst)}
		if i := slices.Index(wanted, rule); i >= 0 && have.Protocol == unix.RTPROT_KERNEL {
			wanted, misplaced = slices.Delete(wanted, i, i+1), misplaced || pastLocal
		} else {
			err = errors.Join(err, netlink.RuleDel(message(rule, have.Protocol)))
		}
	}
	for _, rule := range wanted {
		// systemd-networkd removes the rules of others, but for the kernel's.
		misplaced, err = pastLocal, errors.Join(err, netlink.RuleAdd(message(rule, unix.RTPROT_KERNEL)))
	}
	if misplaced {
		err = errors.Join(err, moveLocalRuleBack(family))
	}
	return err
}

// moveLocalRuleBack puts the kernel's rule for the host's own addresses behind the others of
// priority 0. It adds a copy and then deletes the first, so the host is never without one.
func moveLocalRuleBack(family int) error {
	for _, step := range []struct{ kind, flags int }{{unix.RTM_NEWRULE, unix.NLM_F_CREATE}, {unix.RTM_DELRULE, 0}} {
		// The library's RuleAdd refuses a copy.
		request := nl.NewNetlinkRequest(step.kind, step.flags|unix.NLM_F_ACK)
		request.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: uint8(family), Table: unix.RT_TABLE_LOCAL, Type: nl.FR_ACT_TO_TBL}})
		request.AddData(nl.NewRtAttr(nl.FRA_PRIORITY, nl.Uint32Attr(0)))
		request.AddData(nl.NewRtAttr(nl.FRA_PROTOCOL, nl.Uint8Attr(unix.RTPROT_KERNEL)))
		if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil {
			return err
		}
	}
	return nil
}
