package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	ma "github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
)

const (
	maxResolved     = 16 // addresses taken from one DNS name
	maxDNSAddrDepth = 4
	// The first route leads the second by twice as long as handshakes have
	// lately taken, within these. Each further lead is half the one before.
	minLead, maxLead = 20 * time.Millisecond, time.Second
)

// ErrNoAddress means that there was nothing to dial.
var ErrNoAddress = errors.New("no address is known")

// Route is one way to try to reach a peer.
type Route struct {
	Addr ma.Multiaddr
	// Delay is the head start that routes with a lower one get, unless they
	// all fail sooner.
	Delay time.Duration
	// Hearsay says that a stranger gave Addr. If it is a DNS name, it then leads to
	// private addresses only while the host has had no connection with a public one.
	Hearsay bool
}

// outcome is how a route ended: in a connection, in an error, or, for a DNS
// name, in further routes.
type outcome struct {
	conn transport.CapableConn
	more []Route
	err  error
	took time.Duration // of the handshake
}

// Dial races routes and returns the first connection to p that comes up.
//
// It stands in for the swarm's dialler, which backs off from an address for
// seconds to minutes, tries only eight at a time, and does not dial at all
// while it holds a connection, however dead. The first routes get a lead, or a
// slow link or a busy host would pay for a handshake on every route.
func (h *Host) Dial(ctx context.Context, p peer.ID, routes []Route) (network.Conn, error) {
	race, endRace := context.WithCancel(ctx)
	defer endRace()
	outcomes := make(chan outcome)
	waiting, running, start := slices.Clone(routes), 0, time.Now()
	failure, lead := ErrNoAddress, min(max(2*time.Duration(h.handshake.Load()), minLead), maxLead)
	for running+len(waiting) > 0 {
		var due <-chan time.Time
		if len(waiting) > 0 {
			slices.SortStableFunc(waiting, func(a, b Route) int { return cmp.Compare(a.Delay, b.Delay) })
			if running == 0 {
				start = time.Now().Add(-waiting[0].Delay)
			}
			due = time.After(time.Until(start.Add(waiting[0].Delay)))
		}
		select {
		case <-due:
			route := waiting[0]
			waiting, running = waiting[1:], running+1
			start, lead = start.Add(lead), lead/2
			if !h.spawn(func() { report(race, outcomes, h.try(race, p, route)) }) {
				return nil, net.ErrClosed
			}
		case o := <-outcomes:
			if o.conn != nil {
				h.handshake.Store((h.handshake.Load() + int64(min(o.took, maxLead))) / 2)
				return h.adopt(ctx, o.conn)
			}
			waiting, running = append(waiting, o.more...), running-1
			// That a family has no route says less than any other failure.
			if o.err != nil && (errors.Is(failure, ErrNoAddress) || errors.Is(failure, syscall.ENETUNREACH)) {
				failure = o.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, failure
}

// spawn runs a dial that Close waits for, unless Close has begun.
func (h *Host) spawn(dial func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		h.dials.Go(dial)
	}
	return !h.closed
}

func report(race context.Context, outcomes chan<- outcome, o outcome) {
	select {
	case outcomes <- o:
	case <-race.Done():
		if o.conn != nil {
			_ = o.conn.Close()
		}
	}
}

func (h *Host) try(ctx context.Context, p peer.ID, route Route) outcome {
	addr := route.Addr
	if KindOf(addr) != Circuit && madns.Matches(addr) {
		more, err := h.resolve(ctx, p, route)
		if h.resolved != nil {
			h.resolved(addr, more)
		}
		return outcome{more: more, err: err}
	}
	t := h.swarm.TransportForDialing(addr)
	if t == nil || !h.forbidden.allows(addr) {
		return outcome{}
	}
	// libp2p dials one circuit to a peer at a time, so a relay that is out of reach must not get that far.
	if relay, at := RelayOf(addr); relay != "" {
		info := peer.AddrInfo{ID: relay}
		if len(at) > 0 {
			info.Addrs = []ma.Multiaddr{at}
		}
		if err := h.relays.Connect(ctx, info); err != nil {
			return outcome{err: fmt.Errorf("%s: %w", addr, err)}
		}
	}
	start := time.Now()
	conn, err := t.Dial(ctx, addr, p)
	if err != nil {
		return outcome{err: fmt.Errorf("%s: %w", addr, err)}
	}
	return outcome{conn: conn, took: time.Since(start)}
}

// resolve looks up the DNS name that a route starts with, afresh each time.
func (h *Host) resolve(ctx context.Context, p peer.ID, route Route) ([]Route, error) {
	dns := network.MultiaddrDNSResolver(h.resolver)
	if route.Hearsay {
		dns = h.hearsay
	}
	names := []ma.Multiaddr{route.Addr}
	var err error
	if route.Addr[0].Code() == ma.P_DNSADDR { // or else this would resolve the name that TLS needs
		if names, err = dns.ResolveDNSAddr(ctx, p, route.Addr, maxDNSAddrDepth, maxResolved); err != nil {
			return nil, err
		}
	}
	var routes []Route
	for _, name := range names {
		name, _ = peer.SplitAddr(name)
		// WebSocket over TLS needs to keep the name for its handshake.
		if t, ok := h.swarm.TransportForDialing(name).(transport.Resolver); ok {
			if kept, err := t.Resolve(ctx, name); err == nil && len(kept) > 0 {
				name = kept[0]
			}
		}
		var addrs []ma.Multiaddr
		addrs, err = dns.ResolveDNSComponent(ctx, name, maxResolved)
		for _, addr := range addrs {
			if !madns.Matches(addr) && len(routes) < maxResolved {
				routes = append(routes, Route{Addr: addr, Delay: route.Delay})
			}
		}
	}
	if len(routes) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s: the name has no address", route.Addr))
	}
	return routes, nil
}
