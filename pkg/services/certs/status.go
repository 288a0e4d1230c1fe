package certs

import (
	"errors"
	"fmt"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/services/certs/pki"
)

// warnBefore is how long before an intermediate's end a node that cannot renew it says so.
const warnBefore = 21 * day

// Status describes the authority and this node's certificates.
func (s *Service) Status() types.Certificates {
	status := types.Certificates{Domain: s.domain, Names: []string{}, ACME: s.Public.List()}
	v, err := s.view()
	if err != nil {
		status.Problem = err.Error()
		return status
	}
	if a := v.authority; a != nil {
		status.Root = &types.Root{
			PEM: pki.PEM(a.root.Standard), StrictPEM: pki.PEM(a.root.Strict), Fingerprint: fingerprint(a.Authority),
			Maker: types.PeerID(a.Maker), Made: a.Made,
		}
	}
	held := s.intermediate()
	for _, name := range v.own() {
		if held.covers(name) {
			status.Names, status.Expires = append(status.Names, name), held.NotAfter
		}
	}
	if len(v.own()) == 0 {
		_, err = s.HostName("")
	} else if !s.isCurrent(held) {
		err = s.lastFailure()
	}
	if err != nil {
		status.Problem = err.Error()
	}
	return status
}

func (s *Service) lastFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// Warnings says which certificates will soon stop working, and whether this host trusts a root that it should not.
func (s *Service) Warnings() []health.Warning {
	warnings := s.Public.Warnings()
	v, err := s.view()
	if err != nil {
		return warnings
	}
	held, now := s.intermediate(), s.now()
	if s.used.Load() && held != nil && len(v.own()) > 0 && held.NotAfter.Sub(now) < warnBefore && !held.isFresh(now) {
		cause := s.lastFailure()
		if v.authority == nil {
			cause = errors.New("the root is retired: start an admin's node, which makes a new one")
		}
		// Without a cause the renewal is still to come.
		if cause != nil {
			warnings = append(warnings, health.Warning{Code: "certificate-expiring", Message: fmt.Sprintf(
				"this node's HTTPS certificates hold only until %s, and cannot be renewed: %v", stamp(held.NotAfter), cause)})
		}
	}
	installed := platform.InstalledRoot(s.domain)
	if installed != "" && (v.authority == nil || installed != pki.PEM(v.authority.root.Strict)) {
		warnings = append(warnings, health.Warning{Code: "root-retired", Message: "this host trusts a root that the network has retired, " +
			"and whose key a former admin may have: run `sudo edgevpn ca install`, which replaces it"})
	}
	return warnings
}
