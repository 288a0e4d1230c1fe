package platform

import (
	"errors"

	"github.com/google/nftables"

	"github.com/mudler/edgevpn/internal/platform/nft"
)

const (
	// afterNAT is a priority at which a packet has the source that it leaves with.
	afterNAT = 200

	hookARPInput = 0 // NF_ARP_IN
)

func (g *guard) applyTables(b boundary) error {
	if len(b.own) == 0 {
		g.made = false
		return errors.Join(g.ip.Apply(nil), g.arp.Apply(nil))
	}
	if !g.made {
		g.made = true
		_, _ = g.ip.Own(), g.arp.Own() // an older kernel gets ordinary tables
	}
	return errors.Join(g.ip.Apply(b.ipRuleset()), g.arp.Apply(b.arpRuleset()))
}

func (b boundary) ipRuleset() *nft.Ruleset {
	r := new(nft.Ruleset)
	toOwn, fromOwn := r.Subchain("to-own-address"), r.Subchain("from-own-address")
	fromMember, toMember := r.Subchain("from-overlay"), r.Subchain("to-overlay")
	// Before NAT, so that a container's port that is published on an overlay address is covered too.
	in := r.Chain("arrivals", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	out := r.Chain("departures", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, nftables.ChainPriorityRef(afterNAT))
	for _, name := range []string{b.tunnel, "lo"} {
		in.Add(nft.Input(nft.Is, name), nft.Accept())
		out.Add(nft.Output(nft.Is, name), nft.Accept())
	}
	for _, own := range b.own {
		address := nft.Only(own.Addr())
		in.Add(nft.To(address), nft.Jump(toOwn.Name))
		in.Add(nft.From(own), nft.Jump(fromMember.Name))
		out.Add(nft.From(address), nft.Jump(fromOwn.Name))
		out.Add(nft.To(own), nft.Jump(toMember.Name))
		for _, other := range b.others {
			if other.mayReach(own.Addr()) {
				toOwn.Add(nft.Input(nft.Is, other.Name), nft.To(address), nft.GoBack())
				fromOwn.Add(nft.Output(nft.Is, other.Name), nft.From(address), nft.GoBack())
			}
			for _, lan := range other.within(own) {
				fromMember.Add(nft.Input(nft.Is, other.Name), nft.From(lan), nft.GoBack())
				toMember.Add(nft.Output(nft.Is, other.Name), nft.To(lan), nft.GoBack())
			}
		}
	}
	passFrom(fromMember, b.spared, nft.GoBack())
	passTo(toMember, b.spared, nft.GoBack())
	// A LAN may turn out to have the overlay's addresses, which only its DHCP server can tell.
	fromMember.Add(udpPorts(portDHCPServer, portDHCPClient), nft.GoBack())
	for _, c := range []*nft.Chain{toOwn, fromOwn, fromMember, toMember} {
		c.Add(nft.Drop())
	}
	return r
}

// arpRuleset has no counterpart for IPv6, whose neighbour discovery answers only for the addresses of the link that asks.
func (b boundary) arpRuleset() *nft.Ruleset {
	r := new(nft.Ruleset)
	c := r.Chain("questions", nftables.ChainTypeFilter, nftables.ChainHookRef(hookARPInput), nftables.ChainPriorityFilter)
	for _, own := range b.own {
		if !own.Addr().Is4() {
			continue
		}
		for _, other := range b.others {
			if other.mayReach(own.Addr()) {
				c.Add(nft.Input(nft.Is, other.Name), nft.AsksFor(own.Addr()), nft.Accept())
			}
		}
		c.Add(nft.AsksFor(own.Addr()), nft.Drop())
	}
	return r
}
