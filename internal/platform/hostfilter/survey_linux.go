package hostfilter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"

	"github.com/mudler/edgevpn/api/types"
)

// Survey lists the other programs' chains that may refuse new connections to or from this host on an interface.
func Survey(name string) ([]types.FirewallChain, error) {
	found, err := surveyNftables(name)
	for _, f := range legacyFamilies() {
		if !f.inUse(false) {
			continue
		}
		t, unread := f.read()
		if unread != nil {
			err = errors.Join(err, fmt.Errorf("read the rules of %s: %w", f.program, unread))
			continue
		}
		for _, hook := range []Hook{Input, Output} {
			found = t.chain(hook, name).report(found, types.FirewallChain{Tool: types.IptablesLegacy, Table: "filter", Name: hook.String()})
		}
	}
	return found, err
}

func surveyNftables(name string) (found []types.FirewallChain, err error) {
	all, err := new(nftables.Conn).ListChains()
	if err != nil {
		return nil, fmt.Errorf("list the chains of nftables: %w", err)
	}
	for _, base := range all {
		if !isOthersFilter(base) || Hook(*base.Hooknum) != Input && Hook(*base.Hooknum) != Output {
			continue
		}
		reader := newRuleReader(base.Table, name)
		reader.outbound = Hook(*base.Hooknum) == Output
		c := reader.chain(base)
		found = c.report(found, types.FirewallChain{Tool: toolOf(base, c), Table: base.Table.Name, Name: base.Name})
		err = errors.Join(err, reader.err)
	}
	return found, err
}

func toolOf(base *nftables.Chain, c chain) types.FirewallTool {
	switch {
	case base.Table.Name == firewalldTable:
		return types.Firewalld
	case c.has4 && c.has6 || base.Table.Name != "filter" || base.Name != c.hook.String():
		return types.Nftables
	case slices.ContainsFunc(c.rules, func(r rule) bool { return strings.HasPrefix(r.target, "ufw") }):
		return types.UFW
	}
	return types.Iptables
}

// report completes the chain's description and adds it to found, unless the chain refuses nothing.
func (c chain) report(found []types.FirewallChain, described types.FirewallChain) []types.FirewallChain {
	described.Family, described.Outbound = "inet", c.hook == Output
	if !c.has6 {
		described.Family = "ip"
	} else if !c.has4 {
		described.Family = "ip6"
	}
	switch f := c.fates(c.rules, 0, map[string]fates{}); {
	case !f.refused && (!f.returned || !c.drops):
		return found
	case !f.accepted && (!f.returned || c.drops):
		described.Refuses = types.RefusesAll
	case f.rest == refuses || f.rest == goesOn && c.drops:
		described.Refuses = types.RefusesOthers
	default:
		described.Refuses = types.RefusesSome
	}
	return append(found, described)
}

// fates are what some rules may do with a new connection.
type fates struct {
	accepted, refused, returned bool
	// rest is what they do with one that no narrow rule accepts or refuses.
	rest verdict
}

func (c chain) fates(rules []rule, depth int, known map[string]fates) (all fates) {
	for _, r := range rules {
		if r.scope == nothing {
			continue
		}
		f := c.fatesOf(r, depth, known)
		all.accepted, all.refused = all.accepted || f.accepted, all.refused || f.refused
		// After a narrow return, what follows is not for all the rest.
		if r.scope == everything && all.rest == goesOn && !all.returned {
			all.rest = f.rest
		}
		all.returned = all.returned || r.verdict == leaves && f.returned
		if r.scope == everything && (!f.returned || r.verdict == leaves) {
			return all
		}
	}
	all.returned = true
	return all
}

// fatesOf is fates for what one rule matches. known holds those of the subchains.
func (c chain) fatesOf(r rule, depth int, known map[string]fates) fates {
	switch {
	case r.verdict == accepts, r.verdict == refuses:
		return fates{accepted: r.verdict == accepts, refused: r.verdict == refuses, rest: r.verdict}
	case r.verdict == unknown, r.target != "" && depth >= maxDepth:
		return fates{accepted: true, refused: true, returned: true}
	case r.target == "":
		return fates{returned: true}
	}
	if _, done := known[r.target]; !done {
		known[r.target] = c.fates(c.subchain(r.target), depth+1, known)
	}
	return known[r.target]
}
