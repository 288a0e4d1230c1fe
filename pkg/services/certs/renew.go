package certs

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/certs/pki"
)

const (
	// lookEvery bounds each wait, since a timer knows nothing of a sleep or of a clock that is set.
	lookEvery = 5 * time.Minute
	// spread, for each host of the network, is over how long those that serve nothing spread their requests.
	spread = 50 * time.Millisecond
	// maxAsked is how many admins' nodes one attempt tries.
	maxAsked = 3
)

var errNoAdmin = errors.New("no admin's node is on line: start one")

func (s *Service) intermediate() *intermediate {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held
}

// keepIntermediate asks for a new one each day, and when the root or the node's names change. It does so before
// anything is served, so that whenever the admins leave, the node has nearly a whole Lifetime before it.
func (s *Service) keepIntermediate(ctx context.Context) {
	decided, stop := s.node.Trust().Watch()
	defer stop()
	var next time.Time // of an attempt, while one is due
	var tried []peer.ID
	for pause := time.Second; ; {
		named, began, wait := s.names.Changed(), time.Now(), lookEvery
		v, err := s.view()
		if err != nil || s.isCurrent(s.intermediate()) {
			next, pause = time.Time{}, time.Second
		} else if admins := slices.Sorted(slices.Values(s.liveAdmins(v))); next.IsZero() || !slices.Equal(admins, tried) {
			next, pause, tried = began.Add(s.delay(v)), time.Second, admins
		}
		spent := time.Since(began)
		if !next.IsZero() && !time.Now().Before(next) {
			_ = s.renew(ctx, s.isCurrent) // the status has the failure
			next, pause = time.Now().Add(pause), min(2*pause, lookEvery)
		}
		wake.Sleep(ctx, min(20*spent, time.Second)) // a burst of changes had better share one look
		if !next.IsZero() {
			wait = time.Until(next)
		}
		select {
		case <-ctx.Done():
			return
		case <-decided:
		case <-named:
		case <-time.After(wait):
		}
	}
}

func (s *Service) delay(v *view) time.Duration {
	if s.used.Load() {
		return 0
	}
	return rand.N(time.Duration(len(v.hosts.Hosts)+1) * spread)
}

// isCurrent reports whether the node has no reason to ask for another intermediate than i, which may be nil.
func (s *Service) isCurrent(i *intermediate) bool {
	v, err := s.view()
	if err != nil || v.authority == nil || len(v.own()) == 0 {
		return true
	}
	return i != nil && slices.Equal(i.PermittedDNSDomains, v.own()) && i.isFresh(s.now()) && i.isFrom(v.authority)
}

// renew gets an intermediate, unless the one that the node has by its turn will do.
func (s *Service) renew(ctx context.Context, willDo func(*intermediate) bool) error {
	select {
	case s.renewing <- struct{}{}:
		defer func() { <-s.renewing }()
	case <-ctx.Done():
		return fmt.Errorf("no admin's node has answered yet: %w", ctx.Err())
	}
	if willDo(s.intermediate()) {
		return nil
	}
	fresh, err := s.fetch(ctx)
	if err == nil {
		if err := fresh.save(s.node.State()); err != nil {
			s.log.Warn("cannot store the intermediate certificate, so after a restart this node needs an admin's again", zap.Error(err))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held, s.failure = cmp.Or(fresh, s.held), err
	return err
}

func (s *Service) fetch(ctx context.Context) (fresh *intermediate, _ error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	publicKey, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	if err != nil {
		return nil, err
	}
	err = s.askAdmins(ctx, publicKey, func(der []byte) error {
		got, err := newIntermediate(der, key)
		if err == nil {
			err = s.awaitRoot(ctx, got.isFrom)
		}
		if err == nil {
			fresh = got
		}
		return err
	})
	return fresh, err
}

// askAdmins tries admins' nodes until take accepts the answer of one.
func (s *Service) askAdmins(ctx context.Context, publicKey []byte, take func(der []byte) error) error {
	v, err := s.view()
	if err != nil {
		return err
	}
	var failures error
	admins := s.liveAdmins(v)
	for _, admin := range admins[:min(len(admins), maxAsked)] {
		der, err := s.ask(ctx, admin, protocol.CertificateRequest{PublicKey: publicKey, Time: s.now()})
		if err == nil {
			err = take(der)
		}
		if err == nil {
			return nil
		} else if err = fmt.Errorf("the admin %s: %w", cmp.Or(v.hosts.HostName(admin), admin.String()), err); failures != nil {
			err = fmt.Errorf("%w; %w", failures, err)
		}
		failures = err
	}
	return cmp.Or(failures, errNoAdmin)
}

// liveAdmins lists this node first if it is one, then those with which it has a link, each kind in random order.
func (s *Service) liveAdmins(v *view) []peer.ID {
	var self, linked, live []peer.ID
	admins, connected := v.rights.Admins(), s.node.Connected()
	for _, i := range rand.Perm(len(admins)) {
		switch admin := admins[i]; {
		case admin == s.node.ID():
			self = append(self, admin)
		case slices.Contains(connected, admin):
			linked = append(linked, admin)
		case node.PartsOf(s.node).Ledger.IsOwnerLive(admin):
			live = append(live, admin)
		}
	}
	return slices.Concat(self, linked, live)
}

// awaitRoot waits until the roster has the authority that is wanted. An admin's node may have made it just now.
func (s *Service) awaitRoot(ctx context.Context, wanted func(*authority) bool) error {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	changed, stop := s.node.Trust().Watch()
	defer stop()
	for {
		if v, err := s.view(); err != nil || wanted(v.authority) {
			return err
		} else if !wake.Wait(ctx, changed) {
			return errors.New("it has a root that this node has yet to hear of: try again")
		}
	}
}

// NeedRoot returns once the network has a root. If it has none, an admin's node makes it.
func (s *Service) NeedRoot(ctx context.Context) error {
	if v, err := s.view(); err != nil || v.authority != nil {
		return err
	}
	err := s.askAdmins(ctx, nil, func([]byte) error { return s.awaitRoot(ctx, func(a *authority) bool { return a != nil }) })
	if err != nil {
		return fmt.Errorf("the network has no root, and only an admin's node can make it: %w", err)
	}
	return nil
}
