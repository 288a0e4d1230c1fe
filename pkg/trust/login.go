package trust

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

const (
	// An issuer is asked for its keys every refetch. It is asked every retryFetch while it fails or a
	// membership is about to end, so that an outage is noticed, and every earlyFetch while tokens have unknown keys.
	refetch, retryFetch, earlyFetch = time.Hour, time.Minute, 10 * time.Second
	fetchTimeout                    = 5 * time.Second // half of what a link's hello may take
	issuerInterval                  = 15 * time.Second
	maxUnverified                   = 256
)

// logins is the guard's part in single sign-on.
type logins struct {
	own   atomic.Pointer[roster.Statement] // the latest that was made here, whether or not it counts yet
	fetch func(ctx context.Context, issuer string) ([]sso.Key, error)
	wake  chan struct{}

	fetching sync.Mutex // held through a fetch, and guards this group
	asked    map[string]time.Time
	failed   map[string]bool

	mu         sync.Mutex
	unverified map[peer.ID]*roster.Statement // from the ledger, until the next fetch
}

func newLogins() *logins {
	return &logins{
		fetch: sso.FetchKeys, wake: make(chan struct{}, 1),
		asked: map[string]time.Time{}, failed: map[string]bool{}, unverified: map[peer.ID]*roster.Statement{},
	}
}

// Login has the node ask for a membership, or a renewal, with an ID token. A node that is
// no member cannot judge the token, so Ready then says what the members make of it.
func (g *Guard) Login(token string) error {
	m := g.managed
	if m == nil {
		return ErrOpenNetwork
	} else if g.guest != nil {
		return ErrGuest
	}
	s, err := m.network.Login(g.config.Key, token, g.config.Name)
	if err != nil {
		return err
	}
	v := m.view.Load()
	member, isMember := v.roster.Member(m.self)
	if isMember && member.Until == 0 {
		return errors.New("this node's membership does not end, so it needs no sign-in")
	} else if err := m.takeLogin(s); err != nil && isMember {
		return err
	}
	m.logins.own.Store(s)
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.refusals)
	return nil
}

// ownLogin returns the sign-in to show to a peer that does not know this node, or nil if it has none that lasts.
func (m *managed) ownLogin() *roster.Statement {
	r := m.view.Load().roster
	login := cmp.Or(m.logins.own.Load(), r.LoginOf(m.self))
	if former, _ := r.Former(m.self); login != nil && former.Ending != nil && former.Ending.ID() == login.ID() {
		return nil
	}
	return login
}

// takeLogin puts a sign-in into effect and publishes it, or says why it does not count.
func (m *managed) takeLogin(s *roster.Statement) error {
	m.verifyLogins([]*roster.Statement{s})
	return m.declare(func(r *roster.Roster) (*roster.Statement, error) {
		if err := r.CheckLogin(s); err != nil || r.Has(s.ID()) {
			return nil, err
		}
		return s, nil
	})
}

// welcome admits the peer on its sign-in, if the policy does.
func (a admission) welcome(login *roster.Statement) protocol.AdmissionRefusal {
	switch err := a.takeLogin(login); {
	case errors.Is(err, roster.ErrUnverified):
		return protocol.AdmissionLoginUnverified
	case errors.Is(err, roster.ErrLoginTime):
		return protocol.AdmissionLoginStale
	case errors.Is(err, sso.ErrNotAdmitted):
		return protocol.AdmissionLoginRefused
	}
	return "" // the next step says whether it has worked
}

// verifyLogins fetches the keys that the sign-ins among statements lack. Only an admin's policy says where.
func (m *managed) verifyLogins(statements []*roster.Statement) {
	if !slices.ContainsFunc(statements, func(s *roster.Statement) bool { return s.Login != nil }) {
		return
	}
	r := m.learn().roster.With(statements...)
	for _, p := range r.Providers() {
		if slices.ContainsFunc(statements, func(s *roster.Statement) bool { return isUnverified(r, s) && s.Token().Issuer == p.Issuer }) {
			m.fetchKeys(context.Background(), p, earlyFetch)
		}
	}
}

func isUnverified(r *roster.Roster, s *roster.Statement) bool {
	if s.Login == nil || r.Has(s.ID()) {
		return false
	}
	_, err := r.Judge(s)
	return errors.Is(err, roster.ErrUnverified)
}

// noteUnverified keeps a sign-in from the ledger for another look after a fetch. It never blocks.
func (m *managed) noteUnverified(r *roster.Roster, s *roster.Statement) {
	l := m.logins
	l.mu.Lock()
	defer l.mu.Unlock()
	if isUnverified(r, s) && len(l.unverified) < maxUnverified {
		l.unverified[s.Signer] = s
		wake.Up(l.wake)
	}
}

// fetchKeys asks an issuer, unless it was asked less than gap ago.
func (m *managed) fetchKeys(ctx context.Context, p sso.Provider, gap time.Duration) {
	l := m.logins
	l.fetching.Lock()
	defer l.fetching.Unlock()
	if l.failed[p.Issuer] {
		gap = min(gap, retryFetch)
	}
	// By the wall clock, which also runs while the host sleeps.
	if p.Keys != nil || m.clock().Round(0).Sub(l.asked[p.Issuer]).Abs() < gap {
		return
	}
	bounded, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	keys, err := l.fetch(bounded, p.Issuer)
	if ctx.Err() != nil {
		return
	} else if err != nil && !l.failed[p.Issuer] {
		m.config.Logger.Warn("cannot fetch the sign-in issuer's keys, and will try again", zap.String("issuer", p.Issuer), zap.Error(err))
	}
	l.asked[p.Issuer], l.failed[p.Issuer] = m.clock().Round(0), err != nil
	again := l.takeUnverified(p.Issuer)
	m.update(func(r *roster.Roster) *roster.Roster {
		// Those too that lapsed while this node had no keys, as after a long absence.
		lapsed := slices.DeleteFunc(m.journal.Former(), func(s *roster.Statement) bool { return s.Login == nil })
		return r.WithFetch(p.Issuer, keys).With(slices.Concat(again, lapsed)...)
	})
}

func (l *logins) takeUnverified(issuer string) (taken []*roster.Statement) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, s := range l.unverified {
		if s.Token().Issuer == issuer {
			taken = append(taken, s)
			delete(l.unverified, id)
		}
	}
	return taken
}

func (l *logins) awaits(issuer string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.unverified {
		if s.Token().Issuer == issuer {
			return true
		}
	}
	return false
}

// forgetUnfetched drops the sign-ins that no fetch will settle, which would take the others' room for good.
func (m *managed) forgetUnfetched() {
	l := m.logins
	l.mu.Lock()
	defer l.mu.Unlock()
	providers := m.view.Load().roster.Providers()
	maps.DeleteFunc(l.unverified, func(_ peer.ID, s *roster.Statement) bool {
		return !slices.ContainsFunc(providers, func(p sso.Provider) bool { return p.Issuer == s.Token().Issuer && p.Keys == nil })
	})
}

// followIssuers keeps the keys of the policy's issuers fresh.
func (m *managed) followIssuers(ctx context.Context) {
	changed, stop := m.Watch()
	defer stop()
	for {
		var due <-chan time.Time
		if m.tendIssuers(ctx) {
			due = time.After(issuerInterval)
		}
		select {
		case <-changed:
		case <-m.logins.wake:
		case <-due:
		case <-ctx.Done():
			return
		}
	}
}

// tendIssuers makes the fetches that are due, has an admin's node vouch, and reports whether there is any issuer.
func (m *managed) tendIssuers(ctx context.Context) bool {
	m.forgetUnfetched()
	providers := m.view.Load().roster.Providers()
	for _, p := range providers {
		gap := refetch
		if end := m.view.Load().roster.NextLoginEnd(p.Issuer); m.logins.awaits(p.Issuer) {
			gap = earlyFetch
		} else if end != 0 && time.UnixMilli(end).Sub(m.clock()) < 2*retryFetch {
			gap = retryFetch
		}
		m.fetchKeys(ctx, p, gap)
		if err := m.declare(func(r *roster.Roster) (*roster.Statement, error) {
			if admin, notAdmin := r.Admin(m.config.Key, time.UnixMilli(r.Time())); notAdmin == nil {
				return admin.Vouch(p.Issuer)
			}
			return nil, nil
		}); err != nil {
			m.config.Logger.Warn("cannot vouch for the sign-in issuer's keys", zap.Error(err))
		}
	}
	return providers != nil
}
