package reach

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

// maxOutsideIPs is how many observed addresses of each family are believed.
// Two NAT layers give two.
const maxOutsideIPs = 2

// circuitWait is how long a node behind a NAT waits for a relay before it publishes its outside address alone.
const circuitWait = 3 * time.Second

// NAT is how the translation in front of a node treats its UDP port.
type NAT = types.NAT

// observation is where one peer says that our packets come from. One is enough to
// be believed, unlike in libp2p: a false one only adds an address that fails.
type observation struct {
	at  netip.AddrPort
	udp bool // or else only the address tells anything
}

// outside is what the observations add up to.
type outside struct {
	endpoints []netip.AddrPort // other than the host's own
	nat       NAT
}

// observations holds the reports of non-members, for as long as they are connected.
type observations struct {
	mu     sync.Mutex
	byConn map[network.Conn]observation
}

func (r *Reach) collectSightings(identified event.Subscription) {
	defer identified.Close()
	for {
		select {
		case e := <-identified.Out():
			if e, ok := e.(event.EvtPeerIdentificationCompleted); ok && r.links.Foreign(e.Peer) {
				r.observations.add(e.Conn, e)
			}
			r.changed.Raise() // it may be a DHT server or a relay
		case <-r.ctx.Done():
			return
		}
	}
}

// add takes no report from a stranger that came to us.
func (s *observations) add(c network.Conn, e event.EvtPeerIdentificationCompleted) {
	at, ok := transport.Endpoint(e.ObservedAddr)
	kind := transport.KindOf(c.RemoteMultiaddr())
	if !ok || kind == transport.Circuit || !transport.Outbound(c) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byConn == nil {
		s.byConn = map[network.Conn]observation{}
	}
	s.byConn[c] = observation{at, kind == transport.QUIC}
}

func (s *observations) current() []observation {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byConn, func(c network.Conn, _ observation) bool { return c.IsClosed() })
	return slices.Collect(maps.Values(s.byConn))
}

// observe keeps our outside address up to date, and notes when we are alone.
func (r *Reach) observe() {
	var firstSeen time.Time
	r.onChange(func() time.Duration {
		r.weighObservations()
		if now := time.Now(); r.alone() {
			r.aloneSince.CompareAndSwap(nil, &now)
		} else {
			r.aloneSince.Store(nil)
		}
		if p := r.reachability.Load(); p.waited || len(p.seen.endpoints) == 0 {
			return forever
		}
		firstSeen = cmp.Or(firstSeen, time.Now())
		if wait := time.Until(firstSeen.Add(circuitWait)); wait > 0 {
			return wait
		}
		r.updateReachability(func(p *reachability) { p.waited = true })
		return forever
	})
}

func (r *Reach) weighObservations() {
	all := r.observations.current()
	for _, l := range r.links.Links() {
		if l.Observed.IsValid() && !l.Stalled {
			all = append(all, observation{l.Observed, l.Kind == transport.QUIC})
		}
	}
	if len(all) > 0 { // or else the last address is the best guess
		r.updateReachability(func(p *reachability) { p.seen = weigh(all, p.host, r.ports.udp[0].Port(), p.seen) })
	}
}

// weigh picks the most reported addresses, and for each the port that its
// observers agree on. Where they differ it keeps what it said before, so that a
// symmetric NAT does not change our record with every new link.
func weigh(all []observation, host platform.Underlay, ownPort uint16, before outside) outside {
	votes, ports := map[netip.Addr]int{}, map[netip.Addr][]uint16{}
	result := outside{nat: types.NATUnknown}
	for _, s := range all {
		ip := s.at.Addr()
		switch {
		case host.Has(ip):
			if iprange.IsPublic(ip) && (ip.Is4() || !host.Route4.Source.IsValid()) {
				result.nat = types.NATNone
			}
		case ip.IsGlobalUnicast():
			if votes[ip]++; s.udp {
				ports[ip] = append(ports[ip], s.at.Port())
			}
		}
	}
	taken := map[bool]int{}
	for _, ip := range slices.SortedFunc(maps.Keys(votes), func(a, b netip.Addr) int { return cmp.Or(votes[b]-votes[a], a.Compare(b)) }) {
		if taken[ip.Is4()]++; taken[ip.Is4()] > maxOutsideIPs {
			continue
		}
		port, nat := agreedPort(ports[ip], ownPort)
		i := slices.IndexFunc(before.endpoints, func(at netip.AddrPort) bool { return at.Addr() == ip })
		if i >= 0 && nat == types.NATUnknown {
			nat = before.nat
		}
		if nat == types.NATSymmetric {
			port = ownPort
		}
		if result.nat == types.NATUnknown {
			result.nat = nat
		}
		result.endpoints = append(result.endpoints, netip.AddrPortFrom(ip, port))
	}
	slices.SortFunc(result.endpoints, netip.AddrPort.Compare)
	return result
}

// agreedPort returns the port that most observers see.
func agreedPort(seen []uint16, ownPort uint16) (uint16, NAT) {
	votes, best := map[uint16]int{}, ownPort
	for _, port := range slices.Sorted(slices.Values(seen)) {
		if votes[port]++; votes[port] > votes[best] {
			best = port
		}
	}
	switch {
	case votes[best] > 1 || best == ownPort && votes[best] > 0: // a random port would not be our own
		return best, types.NATOrdinary
	case len(seen) > 1:
		return best, types.NATSymmetric
	}
	return best, types.NATUnknown
}

// Outside returns where peers beyond the host's NATs see its UDP port in IPv4, and what those
// NATs do. The endpoint is invalid if none has said. Behind a symmetric NAT its port means nothing.
func (r *Reach) Outside() (netip.AddrPort, NAT) {
	p := r.reachability.Load()
	for _, at := range slices.Concat(p.seen.endpoints, endpointsOf(p.local)) {
		if at.Addr().Is4() && iprange.IsPublic(at.Addr()) {
			return at, cmp.Or(p.seen.nat, types.NATUnknown)
		}
	}
	return netip.AddrPort{}, types.NATUnknown
}
