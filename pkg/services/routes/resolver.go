package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/services/dns/forward"
	"github.com/mudler/edgevpn/pkg/services/dns/server"
)

// exitResolvers answer the questions of an exit's users, on its overlay
// addresses, by asking the resolvers of its host.
type exitResolvers struct{ servers []*server.Server }

// serve listens on just these addresses from now on, and returns where.
func (r *exitResolvers) serve(overlay []netip.Prefix) (listening []netip.AddrPort, err error) {
	r.servers = slices.DeleteFunc(r.servers, func(s *server.Server) bool {
		stale := !slices.ContainsFunc(overlay, func(own netip.Prefix) bool { return own.Addr() == s.Address().Addr() })
		if stale {
			err = errors.Join(err, s.Close())
		}
		return stale
	})
	for _, own := range overlay {
		if slices.ContainsFunc(r.servers, func(s *server.Server) bool { return s.Address().Addr() == own.Addr() }) {
			continue
		}
		// There is no cache, which would show one user what another has asked.
		handler := &exitResolver{members: own, forwarder: forward.New(0), conf: forward.ResolvConf{Path: "/etc/resolv.conf"}}
		if s, failure := server.Listen(netip.AddrPortFrom(own.Addr(), 0), handler); failure != nil {
			err = errors.Join(err, fmt.Errorf("serve DNS to the exit's users: %w", failure))
		} else {
			r.servers = append(r.servers, s)
		}
	}
	for _, s := range r.servers {
		listening = append(listening, s.Address())
	}
	return listening, err
}

type exitResolver struct {
	members   netip.Prefix
	forwarder *forward.Forwarder
	conf      forward.ResolvConf
}

func (r *exitResolver) Admits(client netip.Addr) bool { return r.members.Contains(client) }

func (r *exitResolver) Answer(ctx context.Context, _ netip.Addr, query *dns.Msg) *dns.Msg {
	answer, err := r.forwarder.Ask(ctx, query, forward.Upstream{Servers: r.conf.Servers()})
	if err != nil {
		return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeServerFailure}}
	}
	return answer
}
