package api

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
)

func (s *Server) netcheck(w http.ResponseWriter, r *http.Request) error {
	report, err := s.node.Netcheck(r.Context())
	if err != nil {
		return err
	}
	p := s.prober()
	report.Checks, report.Warnings = p.Checks(r.Context(), report.Port), p.Status.Warnings
	return reply(w, report)
}

func (s *Server) ping(w http.ResponseWriter, r *http.Request) error {
	if s.tunnel == nil {
		return fail(http.StatusConflict, errors.New("this node has no tunnel: ping from one that runs the VPN"))
	}
	p, word := s.prober(), r.PathValue("peer")
	id, err := s.identify(word)
	_, isDevice := protocol.GatewayOf(id)
	switch {
	case err != nil && !errors.Is(err, trust.ErrNoSuchName):
		return notFound(err)
	case err != nil:
		if addr, notAddress := netip.ParseAddr(strings.Trim(word, "[]")); notAddress == nil {
			err = fmt.Errorf("%w; any address can be tried with a port, as in `edgevpn ping %s`", err, netip.AddrPortFrom(addr.WithZone(""), 22))
		}
		return obstacle(p.Unknown(err))
	case id == s.node.ID():
		return fail(http.StatusNotFound, fmt.Errorf("%.64q is this node: name one of the peers in `edgevpn status`", word))
	case isDevice:
		return fail(http.StatusConflict, fmt.Errorf("%q is a WireGuard device, which answers only the system's own ping: use that, or try a port with `edgevpn ping NAME:PORT`", p.Name(id)))
	}
	pong, d := p.Ping(r.Context(), id)
	if d != nil {
		return obstacle(d)
	}
	return reply(w, pong)
}

// obstacle makes a diagnosis the failure of a ping.
func obstacle(d *types.Diagnosis) error {
	line := d.Message
	if d.Fix != "" {
		line += "; " + d.Fix
	}
	if d.Rule != "" {
		line += ": " + d.Rule
	}
	err := errors.New(strings.Join(append([]string{line}, d.Notes...), "; "))
	switch d.Verdict {
	case types.VerdictNoName, types.VerdictOffline:
		return fail(http.StatusNotFound, err)
	case types.VerdictDenied:
		return fail(http.StatusForbidden, err)
	default:
		return fail(http.StatusGatewayTimeout, err)
	}
}
