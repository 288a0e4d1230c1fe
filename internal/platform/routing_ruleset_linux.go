package platform

import (
	"math"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform/nft"
)

const (
	// A connection's mark has one of these in the bits of markMask. Neither is
	// the packets' mark, since other programs copy the one to the other.
	byTunnel = 0x10 // a member opened it
	byHost   = 0x30 // this host opened it, although tracking saw the other end first

	// afterMangle is a priority at which others have set their marks, and no NAT has happened.
	afterMangle = -149

	portDNS, portDNSOverTLS = 53, 853
)

// ruleset turns a plan into chains. Accepting a packet ends only our say in it: other tables still have theirs.
type ruleset struct {
	*Plan
	tunnel string
	older  *connections
	nft.Ruleset
}

func hasMark(m Mark) nft.Term { return nft.HasValue(nft.Meta(expr.MetaKeyMARK), m.Value, m.Mask) }
func openedBy(opener uint32) nft.Term {
	return nft.HasValue(nft.Flow(expr.CtKeyMARK), opener, markMask)
}
func membersFlow() nft.Term { return openedBy(byTunnel) }
func setMark() nft.Term     { return nft.SetPacketMark(mark, markMask) }

// passMarked accepts the packets that carry a VPN, ours or another.
func (r *ruleset) passMarked(c *nft.Chain) {
	for _, m := range append([]Mark{{mark, markMask}}, r.Others.Marks...) {
		c.Add(hasMark(m), nft.Accept())
	}
}

// spareMarks accepts the packets whose marks we leave alone, since rules that compare all 32 bits would
// no longer know them. Only with an exit does every other packet need ours.
func (r *ruleset) spareMarks(c *nft.Chain) {
	if r.UseExit {
		r.passMarked(c)
	} else {
		c.Add(nft.HasBit(nft.Meta(expr.MetaKeyMARK), math.MaxUint32), nft.Accept())
	}
}

func newRuleset(p *Plan, tunnel string, older *connections, found *parameters, firewalld bool) *nft.Ruleset {
	r := &ruleset{Plan: p, tunnel: tunnel, older: older}
	r.markArrivals()
	if p.diverts() {
		r.markReplies()
		r.stopLeaks(p.Block(tunnel))
	}
	if p.UseExit {
		r.redirectDNS()
		r.refuseEarly()
	}
	if p.forwards() {
		r.limitForwarding(found)
		r.clampSegments()
	}
	if p.OfferExit {
		r.answerDNS()
	}
	if len(p.Mapped) > 0 {
		if r.mapSubnets(); firewalld {
			r.shieldHost()
		}
	}
	r.translate()
	return &r.Ruleset
}

// markArrivals keeps what comes from outside the tunnel, and what containers answer to it, out of the tunnel.
func (r *ruleset) markArrivals() {
	older := r.Subchain("older-connections")
	for _, p := range r.older.dialled {
		older.Add(nft.ToPort(unix.IPPROTO_UDP, p.local), nft.FromPort(unix.IPPROTO_UDP, p.remote), nft.SetFlowMark(byHost, markMask))
	}
	for _, port := range r.older.listening {
		older.Add(nft.ToPort(unix.IPPROTO_TCP, port), nft.GoBack())
	}
	older.Add(nft.TCPUnderWay(), nft.SetFlowMark(byHost, markMask))

	c := r.Chain("arrivals", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRef(afterMangle))
	c.Add(nft.Input(nft.Is, r.tunnel), nft.Direction(nft.DirectionOriginal), nft.SetFlowMark(byTunnel, markMask), nft.Accept())
	c.Add(nft.FirstSeen(), nft.ToThisHost(), nft.Jump(older.Name))
	if r.diverts() {
		c.Add(nft.Input(nft.Is, r.tunnel), nft.Accept())
		for _, own := range r.Overlay { // or translate would give a neighbour that forges the host's source its overlay address
			c.Add(nft.Input(nft.IsNot, "lo"), nft.To(own), nft.FromThisHost(), nft.ToOtherHost(), nft.Drop())
		}
		c.Add(membersFlow(), nft.Accept())
		r.spareMarks(c)
		c.Add(nft.ToThisHost(), setMark())
		c.Add(nft.Direction(nft.DirectionReply), setMark())
	}
}

// markReplies has the host answer a connection by the way that it came.
func (r *ruleset) markReplies() {
	older := r.Subchain("older-sessions")
	for _, port := range r.older.listening {
		older.Add(nft.FromPort(unix.IPPROTO_TCP, port), setMark())
	}

	c := r.Chain("replies", nftables.ChainTypeRoute, nftables.ChainHookOutput, nftables.ChainPriorityRef(afterMangle))
	r.spareMarks(c)
	c.Add(membersFlow(), nft.Accept())
	c.Add(openedBy(byHost), nft.Accept())
	for _, own := range r.Overlay {
		c.Add(nft.From(own), nft.Accept())
	}
	c.Add(nft.Direction(nft.DirectionReply), setMark())
	for _, dhcp := range dhcpRequests() { // the server may be beyond the LAN
		c.Add(dhcp, setMark())
	}
	// Of a connection that is older than the tracking, such as the SSH session that started us, only the port tells.
	c.Add(nft.TCPUnderWay(), nft.Jump(older.Name))
}

// redirectDNS sends the exit those questions that would leave beside the tunnel, or that it would refuse to forward.
func (r *ruleset) redirectDNS() {
	toExit := r.Subchain("dns-to-exit")
	for _, all := range iprange.Internet() {
		toExit.Add(nft.Redirect(netip.AddrPortFrom(ExitResolver(all.Addr()), portDNS)))
	}
	byServer := r.Subchain("dns-by-server")
	for _, s := range r.Spared {
		byServer.Add(nft.To(s.Prefix()), nft.Jump(toExit.Name))
	}
	for _, p := range byPrecedence(r.Direct, r.Routes) {
		if slices.Contains(r.Direct, p) {
			byServer.Add(nft.To(p), nft.Jump(toExit.Name))
		} else {
			byServer.Add(nft.To(p), nft.Accept())
		}
	}
	byServer.Each(iprange.Internal(), nft.Jump(toExit.Name))

	for _, hook := range []*nftables.ChainHook{nftables.ChainHookOutput, nftables.ChainHookPrerouting} {
		own, name := hook == nftables.ChainHookOutput, "dns-forwarded"
		if own {
			name = "dns-own"
		}
		c := r.Chain(name, nftables.ChainTypeNAT, hook, nftables.ChainPriorityNATDest)
		r.passMarked(c)
		c.Add(membersFlow(), nft.Accept())
		c.Add(nft.ToThisHost(), nft.Accept())
		c.Each(withoutSpared(r.Spared, r.Overlay...), nft.Accept())
		// No answer from the tunnel reaches a socket that is tied to a link, so these are refused.
		c.Add(nft.To(netip.MustParsePrefix("fe80::/10")), nft.Accept())
		for _, carrier := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			if own { // systemd-resolved names the interface, whatever the routes say
				c.Add(nft.ToPort(carrier, portDNS), nft.Output(nft.IsNot, r.tunnel), nft.Jump(toExit.Name))
			}
			c.Add(nft.ToPort(carrier, portDNS), nft.Jump(byServer.Name))
		}
	}
}

// refuseEarly turns down connections that could only time out, so that a program tries its next address or server at once.
func (r *ruleset) refuseEarly() {
	lanDNS := r.Subchain("dns-on-lan")
	lanDNS.Each(slices.Concat(r.Overlay, r.Routes), nft.Accept())
	lanDNS.Each(r.Direct, nft.Reset())

	c := r.Chain("refusals", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityFilter)
	r.passMarked(c)
	for _, port := range []uint16{portDNS, portDNSOverTLS} { // what is redirected has its new address by now
		c.Add(nft.ToPort(unix.IPPROTO_TCP, port), nft.ToOtherHost(), nft.Jump(lanDNS.Name))
	}
	if !slices.ContainsFunc(r.Overlay, func(p netip.Prefix) bool { return p.Addr().Is6() }) {
		c.Each(r.Direct, nft.Accept())
		c.Add(nft.Family(unix.NFPROTO_IPV6), nft.Protocol(unix.IPPROTO_TCP), nft.ToOtherHost(), nft.Refuse())
	}
}

// limitForwarding keeps the forwarding that we turned on from joining the host's other networks to each other.
func (r *ruleset) limitForwarding(found *parameters) {
	var entries [][]nft.Term
	for _, f := range []struct {
		chain, familySwitch string
		number              byte
	}{{"apart4", forwarding4, unix.NFPROTO_IPV4}, {"apart6", forwarding6, unix.NFPROTO_IPV6}} {
		c := r.Subchain(f.chain)
		c.Add(membersFlow(), nft.Accept())
		for _, offered := range r.Offered {
			c.Add(nft.From(offered), nft.Output(nft.Is, r.tunnel), nft.Accept())
		}
		c.Add(nft.Output(nft.Is, r.tunnel), nft.Drop())
		for _, name := range found.Present[f.familySwitch] {
			c.Add(nft.Output(nft.Is, name), nft.Drop())
		}
		for _, name := range found.Apart[f.familySwitch] {
			entries = append(entries, []nft.Term{nft.Family(f.number), nft.Input(nft.Is, name), nft.Jump(c.Name)})
		}
	}
	c := r.Chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	// Another network's exit and accepted subnets are in a table of its own, and win over the routes that an offer rests on.
	for _, start := range tunnelNameStarts() {
		c.Add(nft.Input(nft.Is, r.tunnel), nft.Output(nft.IsNot, r.tunnel), nft.OutputBeginning(start), nft.Refuse())
	}
	for _, entry := range entries {
		c.Add(entry...)
	}
}

// clampSegments fits connections to the narrower of the two links, such as an uplink that is itself a tunnel.
func (r *ruleset) clampSegments() {
	c := r.Chain("segment-size", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityMangle)
	c.Add(nft.Input(nft.Is, r.tunnel), nft.ClampMSS())
	c.Add(nft.Output(nft.Is, r.tunnel), nft.ClampMSS())
}

// answerDNS passes the questions for ExitResolver to the exit's own.
func (r *ruleset) answerDNS() {
	c := r.Chain("dns-of-members", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	for _, resolver := range r.Resolvers {
		for _, carrier := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			c.Add(nft.Input(nft.Is, r.tunnel), nft.To(nft.Only(ExitResolver(resolver.Addr()))), nft.ToPort(carrier, portDNS), nft.Redirect(resolver))
		}
	}
}

// translate gives packets a source address to which the answer finds its way back.
func (r *ruleset) translate() {
	if !r.UseExit && !r.forwards() {
		return
	}
	c := r.Chain("translate", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	if r.UseExit {
		for _, all := range iprange.Internet() {
			c.Add(nft.Output(nft.Is, r.tunnel), nft.To(nft.Only(ExitResolver(all.Addr()))), nft.Masquerade())
		}
		for _, own := range r.Overlay {
			c.Add(nft.From(nft.Only(own.Addr())), nft.Accept())
		}
		// The exit takes no other source, and systemd-resolved picks that of the link which named the server.
		c.Add(nft.Output(nft.Is, r.tunnel), nft.FromThisHost(), nft.Masquerade())
	}
	if r.forwards() {
		if r.KeepSource {
			c.Each(r.Offered, nft.Accept())
		}
		for _, m := range r.Mapped {
			c.Add(membersFlow(), nft.To(m.Real), nft.Output(nft.IsNot, r.tunnel), nft.Masquerade())
		}
		c.Add(nft.Redirected(), nft.Accept()) // a container's published port
		c.Add(membersFlow(), nft.Output(nft.IsNot, r.tunnel), nft.Masquerade())
	}
}
