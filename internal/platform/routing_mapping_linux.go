package platform

import (
	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform/nft"
)

// mapSubnets translates between the mapped subnets' two prefixes, for connections that either side opens.
// Tracking does the same to the answers, and to the packets that ICMP errors quote.
func (r *ruleset) mapSubnets() {
	// After the others' redirections, as for any subnet, and before their masquerading, which no member would take.
	in := r.Chain("to-mapped", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, new(*nftables.ChainPriorityNATDest+1))
	out := r.Chain("from-mapped", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, new(*nftables.ChainPriorityNATSource-1))
	// NAT passes over what tracking finds invalid, and the default route would then take that.
	stray := r.Chain("unmapped", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	if r.UseExit { // translate has these
		out.Add(nft.FromThisHost(), nft.Accept())
		for _, all := range iprange.Internet() {
			out.Add(nft.To(nft.Only(ExitResolver(all.Addr()))), nft.Accept())
		}
	}
	for _, m := range r.Mapped {
		in.Add(nft.Input(nft.Is, r.tunnel), nft.To(m.Offered), nft.MapDestination(m.Real))
		out.Add(nft.Output(nft.Is, r.tunnel), nft.From(m.Real), nft.MapSource(m.Offered))
		stray.Add(nft.Input(nft.Is, r.tunnel), nft.To(m.Offered), nft.Drop())
	}
}

// shieldHost keeps members from the host's own ports at a mapped address. It is for firewalld, which lets in
// whatever has been redirected, whichever ports its zones open.
func (r *ruleset) shieldHost() {
	c := r.Chain("mapped-to-host", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter)
	c.Add(nft.Protocol(unix.IPPROTO_ICMP), nft.Accept())
	c.Add(nft.Protocol(unix.IPPROTO_ICMPV6), nft.Accept())
	for _, m := range r.Mapped {
		c.Add(nft.Input(nft.Is, r.tunnel), nft.To(m.Real), nft.Redirected(), nft.Refuse())
	}
}
