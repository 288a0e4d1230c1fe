package reach

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	checkTimeout = 2 * time.Second
	maxChecked   = 4 // peers of each kind: connected, and not
)

// UDP is whether datagrams get to other nodes and back.
type UDP = types.UDP

// Netcheck is what a node has just found out about its connectivity.
type Netcheck = types.Netcheck

// Relay is a peer through which the node can be called.
type Relay = types.Relay

// Netcheck tests UDP afresh against a few peers, which takes up to checkTimeout.
func (r *Reach) Netcheck(ctx context.Context) (Netcheck, error) {
	r.links.ProbeAll() // the answers carry our address and the peers' clocks
	works, answered := r.testUDP(ctx)
	if err := cmp.Or(ctx.Err(), r.ctx.Err()); err != nil {
		return Netcheck{}, err
	}
	r.weighObservations()
	p, links := r.reachability.Load(), r.links.Links()
	report := Netcheck{
		UDP: types.UDPUnknown, Port: r.socket.Port(), NAT: cmp.Or(p.seen.nat, types.NATUnknown), Public: []netip.AddrPort{},
		Mapping: p.mapping.Method, Mapped: p.mapping.UDP, Reachable: p.reachable(),
		Relays: r.usableRelays(p, links), Warnings: append([]health.Warning{}, r.Warnings()...),
	}
	if works {
		report.UDP = types.UDPWorks
	} else if answered {
		report.UDP = types.UDPBlocked
	}
	for _, at := range slices.Concat(p.seen.endpoints, endpointsOf(p.local)) {
		if iprange.IsPublic(at.Addr()) {
			report.Public = append(report.Public, at)
		}
	}
	if len(links) > 0 {
		report.ClockOffsetMS = new(clockOffset(links).Milliseconds())
	}
	return report, nil
}

// testUDP reports whether any peer answers by UDP, and whether any does at all.
func (r *Reach) testUDP(ctx context.Context) (works, answered bool) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var (
		tests sync.WaitGroup
		mu    sync.Mutex
	)
	for _, p := range r.peersToTest() {
		tests.Go(func() {
			kind := r.test(ctx, p)
			mu.Lock()
			defer mu.Unlock()
			works, answered = works || kind == transport.QUIC, answered || kind > transport.Circuit
		})
	}
	tests.Wait()
	return works, answered
}

// peersToTest prefers peers outside our NAT, of which two show its kind.
func (r *Reach) peersToTest() (peers []peer.ID) {
	for p, c := range r.addressBook.all() {
		if len(peers) < maxChecked && (c.Relay && c.Live || len(c.given) > 0) {
			peers = append(peers, p)
		}
	}
	if len(peers) > 0 {
		return peers
	}
	for _, l := range r.links.Links() {
		if len(peers) < maxChecked && l.Kind != transport.Circuit {
			peers = append(peers, l.Peer)
		}
	}
	return peers
}

// test returns the best transport by which p answers now.
func (r *Reach) test(ctx context.Context, p peer.ID) transport.Kind {
	if l, ok := r.links.Link(p); ok && l.Kind == transport.QUIC {
		// Opening a stream takes a round trip, and falls back on another link if that fails.
		if s, err := r.links.OpenStream(ctx, p, protocol.PunchProtocol); err == nil {
			_ = s.Reset()
			return transport.KindOf(s.Conn().RemoteMultiaddr())
		}
		return transport.Unknown
	}
	routes := slices.DeleteFunc(r.routesToDial(p), func(route transport.Route) bool {
		return transport.KindOf(route.Addr) == transport.Circuit
	})
	before := r.host.Network().ConnsToPeer(p)
	_ = r.links.Dial(ctx, p, routes) // a non-member is an error, yet answers
	best := transport.Unknown
	for _, c := range r.host.Network().ConnsToPeer(p) {
		if !slices.ContainsFunc(before, func(old network.Conn) bool { return old == c }) {
			best = max(best, transport.KindOf(c.RemoteMultiaddr()))
		}
	}
	return best
}

func (r *Reach) usableRelays(p *reachability, links []link.Info) []Relay {
	relays, advertised := []Relay{}, []peer.ID{}
	for _, circuit := range p.circuits {
		id, at := transport.RelayOf(circuit)
		if len(at) > 0 && !slices.Contains(advertised, id) {
			relays = append(relays, Relay{ID: types.PeerID(id)})
		}
		advertised = append(advertised, id)
	}
	slices.SortFunc(links, func(a, b link.Info) int { return cmp.Compare(b.RTT, a.RTT) })
	for _, l := range links {
		c := r.addressBook.get(l.Peer)
		if l.Relay && l.Kind != transport.Circuit && !l.Stalled && meritOf(l, c)&meritReachable != 0 {
			relays = slices.Insert(relays, 0, Relay{ID: types.PeerID(l.Peer), Name: c.Name, Member: true, LatencyMS: float64(l.RTT.Microseconds()) / 1000})
		}
	}
	return relays
}
