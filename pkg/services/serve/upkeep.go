package serve

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	// retryPause is how soon a name or a port that could not be had is tried again.
	retryPause = 2 * time.Second
	// checkInterval is how often sites that work are looked at, so that no caller waits for a renewal.
	checkInterval = time.Minute
)

// follow keeps the sites in line with the node's names, and their connections with the access rules.
func (s *Service) follow(ctx context.Context) {
	rules, stop := s.node.Trust().Watch()
	defer stop()
	for {
		renamed := s.network.Names.Changed()
		var again <-chan time.Time
		if pause := s.reconcile(); pause > 0 {
			again = time.After(pause)
		}
		select {
		case <-ctx.Done():
			return
		case <-rules:
		case <-renamed:
		case <-s.changed:
		case <-again:
		}
	}
}

// reconcile gives each site its name and its port. It returns when to look again, or 0 if there are no sites.
func (s *Service) reconcile() (pause time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.listeners {
		l.dropForbidden()
	}
	for _, one := range s.sites {
		failure := cmp.Or(s.listenLocked(one.record), s.nameLocked(one))
		if failure != nil && fmt.Sprint(one.failure) != failure.Error() {
			s.log.Warn("cannot serve a site", zap.String("target", one.Target), zap.Error(failure))
		}
		if one.failure = failure; failure != nil {
			pause = retryPause
		}
		pause = cmp.Or(pause, checkInterval)
	}
	return pause
}

// renew asks for each site's certificate from time to time. That can take long, so follow does not.
func (s *Service) renew(ctx context.Context) {
	for wake.Sleep(ctx, checkInterval) {
		for _, one := range s.all() {
			issuing, cancel := context.WithTimeout(ctx, certificatePatience)
			_, _ = s.certificate(issuing, one) // it keeps a failure for the status
			cancel()
		}
	}
}

// certificate returns a site's certificate, and keeps the outcome unless that is only the caller's impatience.
// A plain site has none.
func (s *Service) certificate(ctx context.Context, one *site) (*tls.Certificate, error) {
	s.mu.Lock()
	host, failure := one.host, one.failure
	s.mu.Unlock()
	if host == "" || one.Plain {
		return nil, failure
	}
	certificate, err := s.certs.Certificate(ctx, host)
	if err == nil || ctx.Err() == nil {
		s.mu.Lock()
		one.uncertified = err
		s.mu.Unlock()
	}
	return certificate, err
}
