// Package portmap asks the default gateway to forward ports, by NAT-PMP or UPnP.
//
// It uses the two client libraries that libp2p does. libp2p's own layer over
// them takes nine seconds to start and cannot be stopped meanwhile, ignores the
// port that a NAT-PMP router grants, and never removes such a mapping.
package portmap

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	lease = 2 * time.Hour
	// Renewal comes well before the lease ends, to notice a router that has
	// restarted or has a new address.
	renewEvery = 5 * time.Minute
	// A gateway that does not map is asked again after firstRetry, doubling.
	firstRetry, lastRetry = 30 * time.Second, time.Hour
	// removeTimeout is all that a silent gateway can add to a shutdown.
	removeTimeout = 300 * time.Millisecond
)

// Request says what to forward, and whom to ask.
type Request struct {
	Gateway, Local netip.Addr
	UDP, TCP       uint16 // the local ports; 0 for none
}

// Mapping is where the gateway accepts packets for us. The zero value is none.
type Mapping struct {
	Method   string // "NAT-PMP" or "UPnP"
	UDP, TCP netip.AddrPort
}

// forward is one port's mapping.
type forward struct {
	protocol           string // "udp" or "tcp"
	internal, external uint16
	life               time.Duration
}

// router is a gateway, through one of the two protocols.
type router interface {
	method() string
	address(context.Context) (netip.Addr, error)
	// add returns what was granted, which may differ from what was asked for.
	add(context.Context, forward) (forward, error)
	remove(context.Context, forward)
}

// Keep maps the ports and renews them until ctx ends, and then removes them.
// It calls report with the outcome of each try.
func Keep(ctx context.Context, r Request, report func(Mapping, error)) {
	m := &mapper{request: r}
	defer m.removeAll(ctx)
	for retry := firstRetry; ; {
		mapping, wait, err := m.renew(ctx)
		if ctx.Err() != nil {
			return
		}
		report(mapping, err)
		if err != nil {
			wait, retry = retry, min(2*retry, lastRetry)
		} else {
			retry = firstRetry
		}
		if !wake.Sleep(ctx, wait) {
			return
		}
	}
}

type mapper struct {
	request  Request
	router   router
	forwards [2]forward // granted by router: UDP, then TCP
}

func (m *mapper) renew(ctx context.Context) (mapping Mapping, next time.Duration, err error) {
	if m.router != nil {
		if mapping, next, err = m.mapPorts(ctx); err == nil || ctx.Err() != nil {
			return mapping, next, err
		}
	}
	m.router = newPMP(m.request.Gateway)
	mapping, next, pmpErr := m.mapPorts(ctx)
	if pmpErr == nil || ctx.Err() != nil {
		return mapping, next, pmpErr
	}
	if m.router, err = findUPnP(ctx, m.request); err == nil {
		mapping, next, err = m.mapPorts(ctx)
	}
	if err != nil {
		return Mapping{}, 0, errors.Join(pmpErr, err)
	}
	return mapping, next, nil
}

// mapPorts succeeds if either port is mapped.
func (m *mapper) mapPorts(ctx context.Context) (Mapping, time.Duration, error) {
	outside, err := m.router.address(ctx)
	if err != nil {
		return Mapping{}, 0, err
	}
	if !outside.IsGlobalUnicast() {
		return Mapping{}, 0, errors.New("the gateway has no outside address")
	}
	var endpoints [2]netip.AddrPort
	next := renewEvery
	for i, want := range []forward{{protocol: "udp", internal: m.request.UDP}, {protocol: "tcp", internal: m.request.TCP}} {
		if want.internal == 0 {
			continue
		}
		var got forward
		if got, err = m.mapPort(ctx, want, m.forwards[i].external); err == nil {
			m.forwards[i], endpoints[i] = got, netip.AddrPortFrom(outside, got.external)
			next = min(next, max(got.life/2, time.Second))
		}
	}
	if endpoints == [2]netip.AddrPort{} {
		return Mapping{}, 0, err
	}
	return Mapping{m.router.method(), endpoints[0], endpoints[1]}, next, nil
}

// mapPort asks for the port that it had, or else the inner one's number. If the
// gateway refuses, another host may have that, so it asks once for any other.
func (m *mapper) mapPort(ctx context.Context, want forward, had uint16) (forward, error) {
	want.external, want.life = want.internal, lease
	if had != 0 {
		want.external = had
	}
	got, err := m.router.add(ctx, want)
	if err != nil {
		want.external = 10000 + rand.N[uint16](50000)
		return m.router.add(ctx, want)
	}
	return got, nil
}

func (m *mapper) removeAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	for _, f := range m.forwards {
		if m.router != nil && f.external != 0 && ctx.Err() == nil {
			m.router.remove(ctx, f)
		}
	}
}
