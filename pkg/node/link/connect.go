package link

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/node/transport"
)

const (
	dialTimeout = 8 * time.Second
	// joinWindow is how long callers share an attempt. After it the peer may
	// have come up since, and a fresh dial beats waiting for a retransmission.
	joinWindow  = time.Second
	maxAttempts = 12 // under way to one peer
	// addressWait is for a member that has just appeared, whose addresses are a moment behind.
	addressWait = 500 * time.Millisecond
)

// attempt is one race of routes, and the hello that follows.
type attempt struct {
	routes  []transport.Route
	started time.Time
	abandon context.CancelFunc // ends the race, but not a hello that has begun
	done    chan struct{}
	// These are set before done is closed.
	err   error
	broke bool // a connection came up, and its hello failed without a refusal
}

// Connect returns once there is a healthy link to p, or a dial has failed.
func (m *Manager) Connect(ctx context.Context, p peer.ID) error {
	_, err := m.connect(ctx, p, transport.Circuit)
	return err
}

// ConnectDirect is Connect without circuits.
func (m *Manager) ConnectDirect(ctx context.Context, p peer.ID) error {
	_, err := m.connect(ctx, p, transport.WebSocket)
	return err
}

// Dial adds a link to p by one of routes, whatever links there are already.
func (m *Manager) Dial(ctx context.Context, p peer.ID, routes []transport.Route) error {
	a := m.attempt(p, routes)
	select {
	case <-a.done:
		return a.err
	case <-ctx.Done():
		a.abandon()
		return ctx.Err()
	}
}

func (m *Manager) redial(p peer.ID) { m.attempt(p, m.config.Routes(p)) }

// connect returns a healthy link of the given kind or better.
func (m *Manager) connect(ctx context.Context, p peer.ID, least transport.Kind) (*link, error) {
	if p == m.host.ID() {
		return nil, ErrSelf
	}
	var current *attempt
	var failure error
	for start := time.Now(); ; {
		l, changed, err := m.usable(p, least)
		if l != nil || err != nil {
			return l, err
		}
		if failure != nil {
			return nil, failure
		}
		routes := slices.DeleteFunc(m.config.Routes(p), func(r transport.Route) bool {
			return least > transport.Circuit && transport.KindOf(r.Addr) == transport.Circuit
		})
		if len(routes) == 0 && time.Since(start) < addressWait && ctx.Err() == nil {
			time.Sleep(addressWait / 20)
			continue
		}
		if current == nil || !covers(current.routes, routes) {
			current = m.attempt(p, routes)
		}
		select {
		case <-current.done:
			if failure = current.err; failure == nil || errors.Is(failure, context.Canceled) {
				failure = errInterrupted
			}
			// A connection that was under way before the call, and then broke, says nothing of a new one.
			if current.broke && current.started.Before(start) {
				current, failure = nil, nil
			}
		case <-changed:
		case <-time.After(tick): // look for new routes
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

var errInterrupted = errors.New("the connection was closed as it opened")

// usable returns a link to use, or the reason not to dial, or neither.
func (m *Manager) usable(p peer.ID, least transport.Kind) (_ *link, changed <-chan struct{}, _ error) {
	foreign := m.Foreign(p)
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.peers[p]
	switch l := r.best(); {
	case m.closed:
		return nil, nil, ErrClosed
	case l != nil && l.health == healthy && l.kind >= least:
		r.unused = 0
		return l, nil, nil
	case l == nil && r != nil && len(r.links) > 0:
		return nil, nil, ErrDuplicate
	case foreign:
		return nil, nil, ErrForeign
	}
	return nil, m.changed, nil
}

func covers(have, want []transport.Route) bool {
	for _, w := range want {
		if !slices.ContainsFunc(have, func(h transport.Route) bool { return h.Addr.Equal(w.Addr) }) {
			return false
		}
	}
	return true
}

// attempt starts to dial p, or joins a recent attempt on the same routes. It
// goes on if its caller gives up, so that the next caller finds a link.
func (m *Manager) attempt(p peer.ID, routes []transport.Route) *attempt {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.remoteLocked(p)
	for _, a := range slices.Backward(r.attempts) {
		if len(r.attempts) >= maxAttempts || time.Since(a.started) < joinWindow && covers(a.routes, routes) {
			return a
		}
	}
	race, abandon := context.WithTimeout(m.ctx, dialTimeout)
	a := &attempt{routes: routes, started: time.Now(), abandon: abandon, done: make(chan struct{})}
	finish := func(err error) {
		abandon()
		a.err = err
		close(a.done)
	}
	if !m.goLocked(func() { finish(m.run(race, p, r, a)) }) {
		finish(ErrClosed)
		return a
	}
	r.attempts = append(r.attempts, a)
	return a
}

func (m *Manager) run(race context.Context, p peer.ID, r *remote, a *attempt) error {
	c, err := m.dial(race, p, a.routes)
	if err == nil {
		ctx, cancel := context.WithTimeout(m.ctx, helloTimeout)
		defer cancel()
		err = m.greet(ctx, c)
		a.broke = err != nil && !errors.Is(err, ErrRefused) && !errors.Is(err, ErrWrongToken)
	} else if !errors.Is(err, context.Canceled) && !errors.Is(err, transport.ErrNoAddress) {
		m.counters.dialsFailed.Add(1)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r.attempts = slices.DeleteFunc(r.attempts, func(other *attempt) bool { return other == a })
	if err == nil && transport.KindOf(c.RemoteMultiaddr()) == transport.QUIC {
		for _, other := range r.attempts {
			other.abandon() // none can do better
		}
	}
	return err
}
