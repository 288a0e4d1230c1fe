// Package portmap asks the default gateway to forward ports, by NAT-PMP, PCP or UPnP.
//
// libp2p's own port mapper takes nine seconds to start and cannot be stopped
// meanwhile, lacks PCP, ignores the port that a NAT-PMP router grants, and never
// removes such a mapping. Its NAT-PMP library does not tell silence from a refusal.
package portmap

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"
)

const (
	lease = 2 * time.Hour
	// Renewal comes well before the lease ends, to notice a router that has
	// restarted or has a new address.
	renewEvery = 5 * time.Minute
	// An unanswered renewal is repeated after renewRetry, doubling up to renewEvery.
	renewRetry = 5 * time.Second
	// A gateway that does not map is asked again after firstRetry, doubling.
	firstRetry, lastRetry = 5 * time.Second, time.Hour
	// removeTimeout is all that a silent gateway can add to a shutdown. A busy one takes seconds to change its rules.
	removeTimeout = 4 * time.Second
)

// errRefused marks the gateway's word that there is no mapping. After any other error, one may still stand.
var errRefused = errors.New("the gateway refuses")

// Request says what to forward, and whom to ask.
type Request struct {
	Gateway, Local netip.Addr
	UDP, TCP       uint16 // the local ports; 0 for none
	// Nonce is the secret by which PCP knows a mapping's owner. It should be the
	// same after a crash, or the gateway may refuse the port until the lease ends.
	Nonce [12]byte
}

// Mapping is where the gateway accepts packets for us. The zero value is none.
type Mapping struct {
	Method   string // "NAT-PMP", "PCP" or "UPnP"
	UDP, TCP netip.AddrPort
}

// forward is one port's mapping.
type forward struct {
	protocol           string // "udp" or "tcp"
	internal, external uint16
	outside            netip.Addr
	life               time.Duration
	until              time.Time
}

// router is a gateway, through one of the protocols.
type router interface {
	method() string
	// add returns what was granted, which may differ from what was asked for.
	add(context.Context, forward) (forward, error)
	remove(context.Context, forward)
}

// finder returns the gateway's router for one protocol.
type finder func(context.Context, Request) (router, error)

// Keep maps the ports and renews them until ctx ends, and then removes them. It
// also renews them when moved receives. After each try it calls report with the
// mapping that stands, which outlasts a gateway's silence, and with what went wrong.
func Keep(ctx context.Context, r Request, moved <-chan struct{}, report func(Mapping, error)) {
	(&mapper{request: r, finders: []finder{findPMP, findPCP, findUPnP}}).keep(ctx, moved, report)
}

type mapper struct {
	request  Request
	finders  []finder
	held     grant
	failures int // in a row, since the mapping was last granted or lost
}

func (m *mapper) keep(ctx context.Context, moved <-chan struct{}, report func(Mapping, error)) {
	defer m.held.removeAll(ctx)
	for stood := false; ; {
		err := m.renew(ctx)
		if ctx.Err() != nil {
			return
		}
		mapping := m.held.mapping()
		report(mapping, err)
		stands := mapping != Mapping{}
		if err == nil || stands != stood {
			m.failures = 0
		}
		wait := min(firstRetry<<min(m.failures, 16), lastRetry)
		if err == nil {
			wait = max(m.held.left()/2, time.Second)
		} else if stands {
			wait = min(renewRetry<<min(m.failures, 16), m.held.left())
		}
		if stood = stands; stands {
			wait = min(wait, renewEvery)
		}
		if err != nil {
			m.failures++
		}
		select {
		case <-time.After(wait):
		case <-moved:
		case <-ctx.Done():
			return
		}
	}
}

// renew asks the router that granted the ports, and failing that by each protocol in turn.
// One silence is no reason for that, but a router that has restarted may answer elsewhere.
func (m *mapper) renew(ctx context.Context) (err error) {
	if m.held.router != nil {
		err = m.held.mapPorts(ctx, m.request)
		if err == nil || m.failures == 0 && m.held.left() > 0 {
			return err
		}
	}
	for _, find := range m.finders {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		var failure error
		fresh := grant{forwards: [2]forward{{external: m.held.forwards[0].external}, {external: m.held.forwards[1].external}}}
		if fresh.router, failure = find(ctx, m.request); failure == nil {
			failure = fresh.mapPorts(ctx, m.request)
		}
		if fresh.left() > 0 && (failure == nil || m.held.left() == 0) {
			m.held = fresh
			return failure
		}
		err = errors.Join(err, failure)
	}
	return err
}

// grant is what one router has agreed to.
type grant struct {
	router   router
	forwards [2]forward // UDP, then TCP
}

func (g *grant) mapping() (m Mapping) {
	for i, at := range []*netip.AddrPort{&m.UDP, &m.TCP} {
		if f := g.forwards[i]; time.Until(f.until) > 0 {
			m.Method, *at = g.router.method(), netip.AddrPortFrom(f.outside, f.external)
		}
	}
	return m
}

// left returns the time until the next lease ends, or 0 if all have.
func (g *grant) left() (left time.Duration) {
	for _, f := range g.forwards {
		if d := time.Until(f.until); d > 0 && (left == 0 || d < left) {
			left = d
		}
	}
	return left
}

// mapPorts succeeds if the router answers for both ports, and grants either.
func (g *grant) mapPorts(ctx context.Context, r Request) error {
	var refusal error
	for i, want := range []forward{{protocol: "udp", internal: r.UDP}, {protocol: "tcp", internal: r.TCP}} {
		if want.internal == 0 {
			continue
		}
		got, err := g.mapPort(ctx, want, g.forwards[i].external)
		switch {
		case errors.Is(err, errRefused):
			g.forwards[i].until, refusal = time.Time{}, fmt.Errorf("%s: %w", g.router.method(), err)
		case err != nil:
			return fmt.Errorf("%s: %w", g.router.method(), err)
		default:
			g.forwards[i] = got
		}
	}
	if g.left() == 0 {
		return refusal
	}
	return nil
}

// mapPort asks for the port that it had, or else the inner one's number. If the
// gateway refuses, another host may have that, so it asks once for any other.
func (g *grant) mapPort(ctx context.Context, want forward, had uint16) (forward, error) {
	want.external, want.life = want.internal, lease
	if had != 0 {
		want.external = had
	}
	got, err := g.router.add(ctx, want)
	if errors.Is(err, errRefused) {
		want.external = 10000 + rand.N[uint16](50000)
		got, err = g.router.add(ctx, want)
	}
	if err == nil && (got.external == 0 || got.life == 0 || !got.outside.IsGlobalUnicast()) {
		err = fmt.Errorf("%w: it granted nothing", errRefused)
	}
	got.until = time.Now().Add(min(got.life, lease))
	return got, err
}

// removeAll also removes the mappings that seem to have ended, as a gateway may keep them for good.
func (g *grant) removeAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	for _, f := range g.forwards {
		if f.internal != 0 && ctx.Err() == nil {
			g.router.remove(ctx, f)
		}
	}
}
