package platform

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// mainPriority is that of the kernel's rule for the main table.
const mainPriority = 32766

// listRules returns those of one family, in their order.
func listRules(family int) ([]netlink.Rule, error) {
	rules, err := dump("routing rules", func() ([]netlink.Rule, error) { return netlink.RuleList(family) })
	// A kernel without IPv6 answers for it with the other families.
	return slices.DeleteFunc(rules, func(rule netlink.Rule) bool { return rule.Family != family }), err
}

func markOf(rule netlink.Rule) Mark {
	switch {
	case rule.Mask != nil:
		return Mark{rule.Mark, *rule.Mask}
	case rule.Mark != 0:
		return Mark{rule.Mark, math.MaxUint32}
	default:
		return Mark{}
	}
}

// selectsByMarkAlone reports whether a rule looks at nothing in the packet itself.
func selectsByMarkAlone(r netlink.Rule) bool {
	return r.Src == nil && r.Dst == nil && r.IifName == "" && r.OifName == "" && r.Tos == 0 && r.TunID == 0 &&
		r.IPProto == 0 && r.Sport == nil && r.Dport == nil && r.UIDRange == nil
}

// ReadPolicy reads the rules of other programs, and the routes that they lead to.
func (all Interfaces) ReadPolicy() (p Policy, err error) {
	var err4, err6 error
	p.v4, err4 = p.readFamily(netlink.FAMILY_V4, all)
	p.v6, err6 = p.readFamily(netlink.FAMILY_V6, all)
	if err = errors.Join(err4, err6); errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) {
		err = nil // such a kernel has no rules
	}
	return p, err
}

func (p *Policy) readFamily(family int, all Interfaces) (at precedence, err error) {
	rules, err := listRules(family)
	if i := slices.IndexFunc(rules, func(r netlink.Rule) bool { return r.Table == unix.RT_TABLE_LOCAL && selectsByMarkAlone(r) }); i >= 0 {
		at.local, rules = rules[i].Priority, rules[i+1:]
	}
	rules = slices.DeleteFunc(rules, func(r netlink.Rule) bool {
		return r.Table == unix.RT_TABLE_UNSPEC || isTunnelTable(r.Table) || r.Priority >= mainPriority && r.Table >= unix.RT_TABLE_DEFAULT && r.Table <= unix.RT_TABLE_MAIN
	})
	if len(rules) == 0 || err != nil {
		return at, err
	}
	routes, err := dump("routes", func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(family, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	})
	tables := map[int][]Route{}
	for _, route := range routes {
		if route.Type == unix.RTN_UNICAST {
			tables[route.Table] = append(tables[route.Table], all.policyRoute(route))
		}
	}
	for table, held := range tables {
		if table != unix.RT_TABLE_MAIN && slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Table == table }) {
			p.Selective = append(p.Selective, held...)
		}
	}
	p.follow(&at, slices.DeleteFunc(rules, func(r netlink.Rule) bool { return !selectsByMarkAlone(r) || r.Priority >= mainPriority }), tables)
	return at, err
}

func (all Interfaces) policyRoute(r netlink.Route) Route {
	route := Route{To: prefixOf(r.Dst), Learned: learned(r, false)}
	if i := slices.IndexFunc(all, func(i Interface) bool { return i.Index == r.LinkIndex }); i >= 0 {
		route.Interface = all[i].Name
	}
	return route
}

// follow goes through the rules that may apply to any packet.
func (p *Policy) follow(at *precedence, rules []netlink.Rule, tables map[int][]Route) {
	var (
		sawMain bool
		toMain  []Mark // that rules have sent to the main table
		marks   []Mark
	)
	for _, rule := range rules {
		m, leadsOut := markOf(rule), slices.ContainsFunc(tables[rule.Table], Route.leadsOut)
		forMarked := m.Value != 0 && !rule.Invert
		if forMarked && !leadsOut { // as for a transparent proxy
			continue
		}
		at.first = cmp.Or(at.first, rule.Priority)
		switch {
		case forMarked && rule.Table == unix.RT_TABLE_MAIN:
			toMain = append(toMain, m)
		case forMarked:
		case rule.Table == unix.RT_TABLE_MAIN:
			sawMain = true
		default:
			p.Routes = append(p.Routes, tables[rule.Table]...)
			if !sawMain {
				at.ahead = append(at.ahead, tables[rule.Table]...)
			}
			if leadsOut {
				marks = append(append(marks, toMain...), m)
			}
		}
	}
	for _, m := range marks {
		if m.Value != 0 && !slices.Contains(p.Marks, m) {
			p.Marks = append(p.Marks, m)
		}
	}
}
