package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns/forward"
	"github.com/mudler/edgevpn/pkg/services/dns/server"
)

// exitResolvers answer the questions of an exit's users, on its overlay
// addresses, by asking the resolvers of its host.
type exitResolvers struct {
	servers    []exitServer
	sharedHost atomic.Bool // the host is in another of our networks too
}

// exitServer is the resolver on one address, for the members in its subnet.
type exitServer struct {
	*server.Server
	own netip.Prefix
}

// serve listens on just these addresses from now on, and returns where. They tell nothing of the domains that hidden lists.
func (r *exitResolvers) serve(overlay []netip.Prefix, hidden func() []string) (listening []netip.AddrPort, err error) {
	r.servers = slices.DeleteFunc(r.servers, func(s exitServer) bool {
		stale := !slices.Contains(overlay, s.own)
		if stale {
			err = errors.Join(err, s.Close())
		}
		return stale
	})
	for _, own := range overlay {
		if slices.ContainsFunc(r.servers, func(s exitServer) bool { return s.own == own }) {
			continue
		}
		// There is no cache, which would show one user what another has asked.
		handler := &exitResolver{members: own, hidden: hidden, forwarder: forward.New(0), conf: forward.ResolvConf{Path: "/etc/resolv.conf"}}
		if s, failure := server.Listen(netip.AddrPortFrom(own.Addr(), 0), handler); failure != nil {
			err = errors.Join(err, fmt.Errorf("serve DNS to the exit's users: %w", failure))
		} else {
			r.servers = append(r.servers, exitServer{s, own})
		}
	}
	for _, s := range r.servers {
		listening = append(listening, s.Address())
	}
	return listening, err
}

type exitResolver struct {
	members   netip.Prefix
	hidden    func() []string
	forwarder *forward.Forwarder
	conf      forward.ResolvConf
}

func (r *exitResolver) Admits(client netip.Addr) bool { return r.members.Contains(client) }

func (r *exitResolver) Answer(ctx context.Context, _ netip.Addr, query *dns.Msg) *dns.Msg {
	hidden := r.hidden()
	if tellsOf(hidden, query, new(dns.Msg)) {
		return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeRefused}}
	}
	answer, err := r.forwarder.Ask(ctx, query, forward.Upstream{Servers: r.conf.Servers()})
	if err != nil {
		return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeServerFailure}}
	} else if tellsOf(hidden, query, answer) {
		return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeRefused}}
	}
	return answer
}

// hiddenDomains returns the network's own if it has guests, or the host is in another. The host's resolver would give a guest the
// name and address of every member, and anybody those of the other network. Each node has a resolver of its own for what it may know.
func (s *Service) hiddenDomains() []string {
	if !s.node.Trust().HasGuests() && !s.resolvers.sharedHost.Load() {
		return nil
	}
	return append([]string{protocol.Domain, s.node.Trust().Domain()}, s.node.Trust().Policy().Settings.Suffixes...)
}

// tellsOf reports whether a question is about a name in one of the domains, or its answer leads to one.
func tellsOf(domains []string, query, answer *dns.Msg) bool {
	within := func(name string) bool {
		return slices.ContainsFunc(domains, func(domain string) bool { return domain != "" && dns.IsSubDomain(dns.Fqdn(domain), name) })
	}
	return slices.ContainsFunc(query.Question, func(q dns.Question) bool { return within(q.Name) }) ||
		slices.ContainsFunc(answer.Answer, func(record dns.RR) bool {
			reverse, isReverse := record.(*dns.PTR)
			// The host may have a member's short name from its hosts file.
			h := record.Header()
			isShort := len(domains) > 0 && dns.CountLabel(h.Name) == 1 && (h.Rrtype == dns.TypeA || h.Rrtype == dns.TypeAAAA)
			return isShort || within(h.Name) || isReverse && within(reverse.Ptr)
		})
}
