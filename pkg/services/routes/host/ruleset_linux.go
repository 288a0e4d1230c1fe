package host

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/pkg/node/underlay"
)

const (
	// byTunnel is the bit of a connection's mark that says that a member opened it.
	byTunnel = 0x1000
	// byHost is the bit that says that this host opened it, although tracking saw the other end first.
	byHost = 0x2000

	// blockChain is in the table only while an exit is to be used.
	blockChain = "departures"

	portDNS, portDNSOverTLS = 53, 853

	neighbourSolicitation, neighbourAdvertisement = 135, 136
)

// chain is one chain of the tunnel's nftables table. Without a hook it is only jumped to.
type chain struct {
	name     string
	kind     nftables.ChainType
	hook     *nftables.ChainHook
	priority *nftables.ChainPriority
	rules    [][]expr.Any
}

func (c *chain) add(terms ...term) { c.rules = append(c.rules, slices.Concat(terms...)) }

// each adds a rule for each destination.
func (c *chain) each(destinations []netip.Prefix, verdict term) {
	for _, p := range destinations {
		c.add(to(p), verdict)
	}
}

// ruleset turns a plan into chains. Accepting a packet ends only our say in it: other tables still have theirs.
type ruleset struct {
	*Plan
	tunnel string
	older  *sockets
	chains []*chain // each after those that it jumps to
}

func (r *ruleset) chain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) *chain {
	c := &chain{name: name, kind: kind, hook: hook, priority: priority}
	r.chains = append(r.chains, c)
	return c
}

func (r *ruleset) subchain(name string) *chain { return r.chain(name, "", nil, nil) }

func marked() term      { return hasBit(meta(expr.MetaKeyMARK), underlay.Mark) }
func membersFlow() term { return hasBit(ct(expr.CtKeyMARK), byTunnel) }
func redirected() term  { return hasBit(ct(expr.CtKeySTATUS), statusDNAT) }

func newRuleset(p *Plan, tunnel string, older *sockets, found *parameters) []*chain {
	r := &ruleset{Plan: p, tunnel: tunnel, older: older}
	r.markArrivals()
	if p.diverts() {
		r.markReplies()
	}
	if p.UseExit {
		r.redirectDNS()
		r.stopLeaks()
		r.refuseEarly()
	}
	if p.forwards() {
		r.limitForwarding(found)
	}
	if p.OfferExit {
		r.answerDNS()
	}
	r.translate()
	return r.chains
}

// markArrivals keeps what comes from outside the tunnel, and what containers answer to it, out of the tunnel.
func (r *ruleset) markArrivals() {
	older := r.subchain("older-connections")
	for _, p := range r.older.dialled {
		older.add(toPort(unix.IPPROTO_UDP, p.local), fromPort(unix.IPPROTO_UDP, p.remote), setFlowBit(byHost))
	}
	for _, port := range r.older.listening {
		older.add(toPort(unix.IPPROTO_TCP, port), goBack())
	}
	older.add(tcpUnderWay(), setFlowBit(byHost))

	c := r.chain("arrivals", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityMangle)
	c.add(input(is, r.tunnel), direction(directionOriginal), setFlowBit(byTunnel))
	c.add(firstSeen(), toThisHost(), jump(older.name))
	if r.diverts() {
		c.add(input(is, r.tunnel), accept())
		c.add(membersFlow(), accept())
		c.add(toThisHost(), setPacketBit(underlay.Mark))
		c.add(direction(directionReply), setPacketBit(underlay.Mark))
	}
}

// markReplies has the host answer a connection by the way that it came.
func (r *ruleset) markReplies() {
	older := r.subchain("older-sessions")
	for _, port := range r.older.listening {
		older.add(fromPort(unix.IPPROTO_TCP, port), setPacketBit(underlay.Mark))
	}

	c := r.chain("replies", nftables.ChainTypeRoute, nftables.ChainHookOutput, nftables.ChainPriorityMangle)
	c.add(hasBit(ct(expr.CtKeyMARK), byTunnel|byHost), accept())
	for _, own := range r.Overlay {
		c.add(from(own), accept())
	}
	c.add(direction(directionReply), setPacketBit(underlay.Mark))
	// Of a connection that is older than the tracking, such as the SSH session that started us, only the port tells.
	c.add(tcpUnderWay(), jump(older.name))
}

// redirectDNS sends the exit those questions that would leave beside the tunnel, or that it would refuse to forward.
func (r *ruleset) redirectDNS() {
	toExit := r.subchain("dns-to-exit")
	for _, all := range Internet() {
		toExit.add(redirect(netip.AddrPortFrom(ExitResolver(all.Addr()), portDNS)))
	}
	byServer := r.subchain("dns-by-server")
	byServer.each(r.Direct, jump(toExit.name))
	byServer.each(r.Routes, accept())
	byServer.each(Private(), jump(toExit.name))

	for _, hook := range []*nftables.ChainHook{nftables.ChainHookOutput, nftables.ChainHookPrerouting} {
		own, name := hook == nftables.ChainHookOutput, "dns-forwarded"
		if own {
			name = "dns-own"
		}
		c := r.chain(name, nftables.ChainTypeNAT, hook, nftables.ChainPriorityNATDest)
		c.add(marked(), accept())
		c.add(membersFlow(), accept())
		c.add(toThisHost(), accept())
		c.each(r.Overlay, accept())
		// No answer from the tunnel reaches a socket that is tied to a link, so these are refused.
		c.add(to(netip.MustParsePrefix("fe80::/10")), accept())
		for _, carrier := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			if own { // systemd-resolved names the interface, whatever the routes say
				c.add(toPort(carrier, portDNS), output(isNot, r.tunnel), jump(toExit.name))
			}
			c.add(toPort(carrier, portDNS), jump(byServer.name))
		}
	}
}

// stopLeaks lets nothing else leave beside the tunnel. It does not depend on the interface, so it outlasts a crash.
func (r *ruleset) stopLeaks() {
	beside := r.subchain("beside-tunnel")
	beside.add(marked(), accept())
	beside.add(output(is, r.tunnel), accept())
	beside.add(output(is, "lo"), accept())
	beside.add(membersFlow(), accept())
	for _, port := range []uint16{portDNS, portDNSOverTLS} {
		beside.add(toPort(unix.IPPROTO_UDP, port), drop())
		beside.add(toPort(unix.IPPROTO_TCP, port), drop())
	}
	beside.each(r.Direct, accept())
	// The gateway may be outside the host's own networks.
	beside.add(icmp6(neighbourSolicitation), accept())
	beside.add(icmp6(neighbourAdvertisement), accept())
	beside.add(drop())
	// Only after routing is it certain by which interface a packet leaves.
	r.chain(blockChain, nftables.ChainTypeFilter, nftables.ChainHookPostrouting, nftables.ChainPriorityFilter).add(jump(beside.name))
}

// refuseEarly turns down connections that could only time out, so that a program tries its next address or server at once.
func (r *ruleset) refuseEarly() {
	lanDNS := r.subchain("dns-on-lan")
	lanDNS.each(slices.Concat(r.Overlay, r.Routes), accept())
	lanDNS.each(r.Direct, reset())

	c := r.chain("refusals", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityFilter)
	c.add(marked(), accept())
	for _, port := range []uint16{portDNS, portDNSOverTLS} { // what is redirected has its new address by now
		c.add(toPort(unix.IPPROTO_TCP, port), toOtherHost(), jump(lanDNS.name))
	}
	if !slices.ContainsFunc(r.Overlay, func(p netip.Prefix) bool { return p.Addr().Is6() }) {
		c.each(r.Direct, accept())
		c.add(family(unix.NFPROTO_IPV6), protocol(unix.IPPROTO_TCP), toOtherHost(), refuse())
	}
}

// limitForwarding keeps the forwarding that we turned on from joining the host's other networks to each other.
func (r *ruleset) limitForwarding(found *parameters) {
	var entries [][]term
	for _, f := range []struct {
		chain, familySwitch string
		number              byte
	}{{"apart4", forwarding4, unix.NFPROTO_IPV4}, {"apart6", forwarding6, unix.NFPROTO_IPV6}} {
		c := r.subchain(f.chain)
		c.add(membersFlow(), accept())
		for _, offered := range r.Offered {
			c.add(from(offered), output(is, r.tunnel), accept())
		}
		c.add(output(is, r.tunnel), drop())
		for _, name := range found.Present[f.familySwitch] {
			c.add(output(is, name), drop())
		}
		for _, name := range found.Apart[f.familySwitch] {
			entries = append(entries, []term{family(f.number), input(is, name), jump(c.name)})
		}
	}
	c := r.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	for _, entry := range entries {
		c.add(entry...)
	}
}

// answerDNS passes the questions for ExitResolver to the exit's own.
func (r *ruleset) answerDNS() {
	c := r.chain("dns-of-members", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	for _, resolver := range r.Resolvers {
		for _, carrier := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			c.add(input(is, r.tunnel), to(only(ExitResolver(resolver.Addr()))), toPort(carrier, portDNS), redirect(resolver))
		}
	}
}

// translate gives packets a source address to which the answer finds its way back.
func (r *ruleset) translate() {
	if !r.UseExit && !r.forwards() {
		return
	}
	c := r.chain("translate", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	if r.UseExit {
		for _, all := range Internet() {
			c.add(output(is, r.tunnel), to(only(ExitResolver(all.Addr()))), masquerade())
		}
		for _, own := range r.Overlay {
			c.add(from(only(own.Addr())), accept())
		}
		// The exit takes no other source, and systemd-resolved picks that of the link which named the server.
		c.add(output(is, r.tunnel), fromThisHost(), masquerade())
	}
	if r.forwards() {
		c.add(redirected(), accept()) // a container's published port
		c.add(membersFlow(), output(isNot, r.tunnel), masquerade())
	}
}
