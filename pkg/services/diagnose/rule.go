package diagnose

import (
	"cmp"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// denial returns the rule that this node lacks for q, on or behind a member, or nil. It fills in q's members.
func (p Prober) denial(id peer.ID, q policy.Request) *types.Diagnosis {
	guard := p.Node.Trust()
	access := guard.Access()
	q.From = access.Self
	if q.To, _ = access.Member(id); policy.Decide(access.Rules, q).Allowed {
		return nil
	}
	whom, to := p.Name(id), p.ruleWord(id)
	if q.Routed.IsValid() {
		whom, to = q.Routed.String(), fmt.Sprintf("%q", q.Routed)
		if iprange.IsPublic(q.Routed) && !p.Tunnel.BehindRouter(q.Routed) {
			to = "internet"
		}
	}
	what, traffic := fmt.Sprintf("reach %s on port %s", whom, q.Target), "ports: "+q.String()
	if q.Protocol == policy.ICMP {
		what, traffic = fmt.Sprintf("reach %s with the system's ping", whom), "protocol: icmp"
	}
	d := finding(types.VerdictDenied, "have an admin add this to the policy's `rules`, and run `edgevpn policy apply FILE`",
		"no access rule lets %s %s", p.Name(p.Node.ID()), what)
	d.Rule = fmt.Sprintf("{from: %s, to: %s, %s}", p.ruleWord(p.Node.ID()), to, traffic)
	if len(guard.Policy().Rules) == 0 {
		d.Notes = []string{"the policy has no rules yet, and the first one denies all else: add {from: any, to: any} too, so that the members keep their access"}
	}
	return d
}

// ruleWord returns a member's name if an admin's `policy apply` would take it for that member, and else its peer ID.
func (p Prober) ruleWord(id peer.ID) string {
	finder := p.Node.Finder()
	directory := finder.Directory
	if directory == nil { // a guest cannot know
		return id.String()
	}
	rules := p.Node.Trust().Policy()
	name, doubted := rules.BareName(cmp.Or(directory.PinnedName(id), p.Name(id))), false
	found, err := finder.Resolver(func(*trust.UnconfirmedError) { doubted = true })(name)
	if id == p.Node.ID() { // a node believes its own name, and an admin's does not
		doubted = doubted || directory.PinnedName(id) == "" && directory.Roster().Appointment(id) == nil && rules.Names[name] != id && rules.Grants.Labels()[name] != id
	}
	if err != nil || found != id || doubted || rules.IsKeyword(name) || protocol.CheckHostLabel(name) != nil {
		return id.String()
	}
	return name
}
