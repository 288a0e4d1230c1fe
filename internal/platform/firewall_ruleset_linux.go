package platform

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform/nft"
)

const (
	portDHCPServer, portDHCPClient   = 67, 68
	portDHCP6Server, portDHCP6Client = 547, 546

	neighbourSolicitation, neighbourAdvertisement = 135, 136

	leakChain = "beside-tunnel"
	// exitChain holds traffic back for an exit, with or without a daemon.
	exitChain = "beside-exit"

	// siteBits4 is the length of the widest private LAN.
	siteBits4 = 8
)

func udpPorts(from, to uint16) nft.Term {
	return slices.Concat(nft.FromPort(unix.IPPROTO_UDP, from), nft.ToPort(unix.IPPROTO_UDP, to))
}

// dhcpRequests match those of both families. Only a privileged program has their source ports.
func dhcpRequests() []nft.Term {
	return []nft.Term{udpPorts(portDHCPClient, portDHCPServer), udpPorts(portDHCP6Client, portDHCP6Server)}
}

// stopLeaks lets nothing that b names leave beside the tunnel. It depends on
// neither the interface nor the daemon, so it holds after a crash and a move.
func (r *ruleset) stopLeaks(b Block) {
	lan := r.currentLAN()
	// Only after routing is it certain by which interface a packet leaves.
	judged := r.judge(b, lan, "", nft.Drop())
	r.Chain(leakChain, nftables.ChainTypeFilter, nftables.ChainHookPostrouting, nftables.ChainPriorityFilter).Add(nft.Jump(judged.Name))
	if !b.Diverts() {
		return
	}
	r.unmarkRedirected(b)
	// By then nothing can be refused, and a new connection would wait for minutes.
	judged = r.judge(b, lan, "early-", nft.Reset())
	own := r.Chain("own-beside-tunnel", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityFilter)
	forwarded := r.Chain("forwarded-beside-tunnel", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	for _, c := range []*nft.Chain{own, forwarded} {
		// A mark or NAT may have changed the route, which the hook for the host's own packets is not told.
		c.Add(nft.TCPOpening(), nft.Unmarked(), nft.NotRedirected(), nft.Jump(judged.Name))
	}
}

// byPrecedence returns both kinds of route. The longest prefix decides, and of two alike the host's own route.
func byPrecedence(direct, tunnelled []netip.Prefix) []netip.Prefix {
	return slices.SortedStableFunc(slices.Values(slices.Concat(direct, tunnelled)), func(a, b netip.Prefix) int { return cmp.Compare(b.Bits(), a.Bits()) })
}

// unmarkRedirected takes our mark off what came for this host, and what the host's own NAT
// passes on to the overlay or an accepted subnet. With it, that would leave by the default route.
func (r *ruleset) unmarkRedirected(b Block) {
	unmark := slices.Concat(nft.SetPacketMark(0, markMask), nft.Accept())
	onward := r.Subchain("redirected-by-destination")
	for _, attached := range b.Attached {
		onward.Add(nft.To(attached.Prefix), nft.Accept())
	}
	onward.Each(b.Overlay, unmark)
	for _, p := range byPrecedence(b.Routed, b.Subnets) {
		if !slices.Contains(b.Routed, p) {
			onward.Add(nft.To(p), unmark)
		} else if slices.ContainsFunc(b.Subnets, p.Overlaps) {
			onward.Add(nft.To(p), nft.Accept())
		}
	}
	c := r.Chain("redirected", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityFilter)
	c.Add(hasMark(Mark{mark, markMask}), nft.Redirected(), nft.Direction(nft.DirectionOriginal), nft.ToOtherHost(), nft.Jump(onward.Name))
}

// judge returns a chain that denies what b names. The names of its chains begin with prefix.
func (r *ruleset) judge(b Block, lan *nft.Chain, prefix string, deny nft.Term) *nft.Chain {
	closed := r.Subchain(prefix + "closed")
	closed.Add(nft.Jump(lan.Name))
	closed.Add(deny)
	var rest *nft.Chain
	if b.Exit {
		rest = r.besideExit(prefix+exitChain, lan, deny)
	}

	c := r.Subchain(prefix + "by-destination")
	r.passAlways(c, b)
	if b.Exit {
		for _, port := range []uint16{portDNS, portDNSOverTLS} {
			c.Add(nft.ToPort(unix.IPPROTO_UDP, port), nft.Drop())
			c.Add(nft.ToPort(unix.IPPROTO_TCP, port), deny)
		}
	}
	for _, overlay := range b.Overlay {
		if overlay.Addr().Is6() { // no LAN has this prefix by chance
			c.Add(nft.To(overlay), deny)
		}
	}
	for _, attached := range b.Attached {
		c.Add(nft.Output(nft.Is, attached.Interface), r.ToOnLink(attached.Prefix), nft.Accept())
	}
	passTo(c, b.Spared, nft.Accept())
	c.Each(b.Overlay, nft.Jump(closed.Name))
	for _, p := range byPrecedence(b.Routed, b.Subnets) {
		if !slices.Contains(b.Routed, p) {
			c.Add(nft.To(p), nft.Jump(closed.Name))
		} else if b.Exit || slices.ContainsFunc(b.Subnets, p.Overlaps) {
			c.Add(nft.To(p), nft.Accept())
		}
	}
	if b.Exit {
		c.Add(nft.Jump(rest.Name))
	}
	return c
}

// passAlways accepts what is in a tunnel, and what the host needs to stay on a network and find its members.
func (r *ruleset) passAlways(c *nft.Chain, b Block) {
	r.passMarked(c)
	c.Add(nft.Output(nft.Is, b.Interface), nft.Accept())
	c.Add(nft.Output(nft.Is, "lo"), nft.Accept())
	c.Add(nft.OutputGroup(tunnelGroup), nft.Accept())
	if b.Diverts() {
		// The answers to it belong in the tunnel.
		c.Add(membersFlow(), nft.Direction(nft.DirectionOriginal), nft.Accept())
	}
	for _, dhcp := range dhcpRequests() {
		c.Add(dhcp, nft.FromThisHost(), nft.Accept())
	}
	// The gateway may be outside the host's own networks.
	c.Add(nft.ICMP6(neighbourSolicitation), nft.Accept())
	c.Add(nft.ICMP6(neighbourAdvertisement), nft.Accept())
}

// currentLAN accepts what is for a neighbour on whichever LAN the host is on by then. Anybody there can
// say that a network is on the link, so its addresses must also be near the host's own.
func (r *ruleset) currentLAN() *nft.Chain {
	near := r.Subchain("near-source")
	for _, site := range iprange.SiteLocal() {
		if site.Addr().Is4() {
			near.Add(r.ToNearSource(site, siteBits4), nft.Accept())
		}
	}
	c := r.Subchain("current-lan")
	for _, all := range iprange.Internet() {
		bits := LANBits6
		if all.Addr().Is4() {
			bits = PublicLANBits4
		}
		near.Add(r.ToNearSource(all, bits), nft.Accept())
		c.Add(nft.OutputEthernet(), r.ToOnLink(all), nft.Jump(near.Name))
	}
	return c
}

// besideExit denies all that is not for the link.
func (r *ruleset) besideExit(name string, lan *nft.Chain, deny nft.Term) *nft.Chain {
	c := r.Subchain(name)
	c.Each(iprange.LinkScope(), nft.Accept())
	for _, site := range iprange.SiteLocal() { // from any source, such as a container's
		c.Add(nft.OutputEthernet(), r.ToOnLink(site), nft.Accept())
	}
	c.Add(nft.Jump(lan.Name))
	c.Add(deny)
	return c
}

// doubtMembers keeps others from posing as members while there is no tunnel, whose own guard is stricter.
func (r *ruleset) doubtMembers(b Block) {
	c := r.Chain("as-members", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	c.Add(nft.Input(nft.Is, b.Interface), nft.Accept())
	c.Add(nft.Input(nft.Is, "lo"), nft.Accept())
	c.Add(nft.InputGroup(tunnelGroup), nft.Accept())
	c.Add(udpPorts(portDHCPServer, portDHCPClient), nft.Accept())
	passFrom(c, b.Spared, nft.Accept())
	for _, overlay := range b.Overlay {
		if overlay.Addr().Is4() {
			site := netip.PrefixFrom(overlay.Addr(), siteBits4)
			for _, attached := range b.Attached {
				if attached.Prefix.Overlaps(overlay) {
					c.Add(nft.Input(nft.Is, attached.Interface), nft.From(attached.Prefix), nft.Accept())
				}
			}
			for _, attached := range b.Attached {
				if attached.Prefix.Overlaps(site) && !attached.Prefix.Overlaps(overlay) {
					c.Add(nft.From(overlay), nft.To(attached.Prefix), nft.Drop())
				}
			}
			// The host may since have joined a LAN that has the overlay's addresses.
			c.Add(nft.From(overlay), nft.To(site), nft.Accept())
		}
		c.Add(nft.From(overlay), nft.ToThisHost(), nft.Drop())
	}
}
