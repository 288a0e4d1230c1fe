package serve

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/services"
)

// probePatience is how long a report waits for a certificate, or for a target.
const probePatience = 2 * time.Second

// List returns the sites by name. It connects to each target, to say whether that is there.
func (s *Service) List(ctx context.Context) []types.SiteStatus {
	sites := s.all()
	list := make([]types.SiteStatus, len(sites))
	var probes sync.WaitGroup
	for i, one := range sites {
		probes.Go(func() { list[i] = s.describe(ctx, one) })
	}
	probes.Wait()
	return list
}

func (s *Service) describe(ctx context.Context, one *site) types.SiteStatus {
	issuing, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	_, uncertified := s.certificate(issuing, one)
	down := probe(ctx, one.Target)
	if down != nil {
		down = services.DialRefusal("callers get error 502, because the service at "+one.Target+" cannot be reached", down)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	status := types.SiteStatus{Site: one.Site}
	if one.host != "" {
		status.URL = one.scheme().name + "://" + one.authority(one.host) + "/"
	}
	if problem := cmp.Or(one.failure, uncertified, down); problem != nil {
		status.Problem = problem.Error()
	}
	return status
}

func probe(ctx context.Context, target string) error {
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	conn, err := dialTarget(ctx, "tcp", target)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// advise says what would surprise whoever has just added a site.
func (s *Service) advise(ctx context.Context, added *site) (notes []string) {
	others := slices.DeleteFunc(slices.Clone(s.network.Names.Directory().Hosts), func(h types.Host) bool { return peer.ID(h.ID) == s.node.ID() })
	if len(others) > 0 && !slices.ContainsFunc(others, func(h types.Host) bool { return s.allows(peer.ID(h.ID), added.Port) }) {
		notes = append(notes, fmt.Sprintf("The access rules let no other live member reach port %d of this node: add a rule with `ports: %[1]d/tcp`.", added.Port))
	}
	port := added.localPort()
	beside := func(own netip.Addr) bool { return probe(ctx, netip.AddrPortFrom(own, port).String()) == nil }
	if port != 0 && s.network.Stack == nil && slices.ContainsFunc(s.network.Addresses(), beside) {
		notes = append(notes, fmt.Sprintf("The service also listens on port %d beyond loopback, where a caller can send any header: "+
			"have it listen on 127.0.0.1 alone if it trusts those that say who is calling.", port))
	}
	return notes
}

// Warnings names the sites that cannot be served. A target that is down is no fault of this node.
func (s *Service) Warnings() (warnings []health.Warning) {
	s.mu.Lock()
	defer s.mu.Unlock()
	warn := func(code, format string, args ...any) {
		warnings = append(warnings, health.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	if s.damaged != nil {
		warn("serve-failed", "%v: restore it and restart, or run `edgevpn serve` again for each site", s.damaged)
	}
	for _, one := range s.sites {
		if failure := cmp.Or(one.failure, one.uncertified); failure != nil {
			warn("serve-failed", "%s is not served, and the daemon keeps trying: %v", cmp.Or(one.host, one.Name, one.Target), failure)
		}
	}
	return warnings
}
