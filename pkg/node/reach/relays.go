package reach

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

const (
	// wantedRelays is how many relays a node stays connected to and advertises.
	wantedRelays = 2
	// relayChoice is how many it connects to, to learn which are the nearest.
	relayChoice = 3
	// A node that has one, which has not failed it or which it does not seem to need, waits this long for
	// each member before it dials for more, since the links that replication makes may well bring them.
	spareRelayWait, longestSpareWait = 500 * time.Millisecond, time.Minute
	// Changing relays changes our record, so a new one must be twice as near, and by this much.
	switchGain     = 20 * time.Millisecond
	reserveTimeout = 5 * time.Second
	// A relay that refused, or could not be reached, is left alone for this, doubling.
	relayRetry, lastRelayRetry = 2 * time.Second, time.Hour
	// An outside relay's date is by its own clock, so renewal is kept within these.
	soonestRenewal, latestRenewal = 30 * time.Second, 20 * time.Minute
)

// offer is a peer that could relay for us.
type offer struct {
	id      peer.ID
	outside bool   // it is no member
	session uint64 // changes when a reservation is lost with its connection
	merit   int
	rtt     time.Duration
	via     []ma.Multiaddr // circuits that name its address
}

// The merits of a member as a relay. Others need to be able to reach it too.
const (
	meritBridge = 1 << iota // it has a foot in two networks, or in both families
	meritGiven              // it is a bootstrap peer, and so likely the others' too
	meritReachable
)

// reservation is the state of our reservation at one relay.
type reservation struct {
	busy     bool
	held     bool
	session  uint64
	next     time.Time // of the renewal or the next try
	failures int
	release  func() // set while it is advertised
}

// relays is the relay loop's memory.
type relays struct {
	*Reach
	mu           sync.Mutex
	reservations map[peer.ID]*reservation
	moves        int
	short        time.Time // since when too few relays have been connected; zero if there are enough
}

func (r *Reach) holdRelays() {
	s := &relays{Reach: r, reservations: map[peer.ID]*reservation{}}
	r.onChange(s.step)
}

func (s *relays) step() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, contacts := s.reachability.Load(), s.addressBook.all()
	if p.moves != s.moves {
		s.moves = p.moves
		for _, b := range s.reservations {
			b.failures, b.next = 0, time.Time{}
		}
	}
	offers := s.memberOffers(contacts)
	wait := s.findMore(offers, contacts)
	// Any member that is connected anyway may as well be able to put callers through.
	held := s.reserveWith(offers, cmp.Or(countReachable(offers), wantedRelays))
	chosen := slices.Clone(held[:min(len(held), wantedRelays)])

	// A newcomer that has only the DHT needs an address that anyone can use.
	needOutside := !p.proved && countReachable(chosen) == 0 && (s.config.DHT != nil || len(s.config.Bootstrap) > 0)
	var outside []offer
	if needOutside {
		outside = s.outsideOffers()
		chosen = append(chosen, s.reserveWith(outside, wantedRelays)...)
	}
	s.advertise(chosen)
	// Only a node's own bootstrap peers are kept on hand as relays.
	want := needOutside && !s.addressBook.public && !slices.ContainsFunc(chosen, func(o offer) bool { return o.outside })
	if s.wantOutside.Swap(want) != want {
		s.changed.Raise()
	}
	return min(wait, s.tidy(slices.Concat(offers, outside), contacts))
}

func countReachable(offers []offer) (n int) {
	for _, o := range offers {
		if o.merit&meritReachable != 0 {
			n++
		}
	}
	return n
}

// memberOffers lists the willing members with a direct link, the best first.
func (s *relays) memberOffers(contacts map[peer.ID]contact) (offers []offer) {
	for _, l := range s.links.Links() {
		if !l.Relay || l.Kind == transport.Circuit {
			continue
		}
		o := offer{id: l.Peer, session: l.ID, merit: meritOf(l, contacts[l.Peer]), rtt: l.RTT}
		if b := s.reservations[o.id]; b != nil && (b.release != nil || b.busy) {
			o.rtt = o.rtt/2 - switchGain
		}
		// The relay's own record is no way in if it has the DHT off, or seldom announces.
		if o.merit&meritReachable != 0 && !s.reachability.Load().reachable() {
			o.via = viaMember(o.id, contacts[o.id])
		}
		if o.merit > 0 {
			offers = append(offers, o)
		}
	}
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Or(b.merit-a.merit, cmp.Compare(a.rtt, b.rtt)) })
	return offers
}

func meritOf(l link.Info, c contact) (merit int) {
	if c.Relay || len(c.given) > 0 && iprange.IsPublic(l.Remote.Addr()) {
		merit |= meritReachable
	}
	if len(c.given) > 0 && merit == 0 {
		merit |= meritGiven
	}
	// For a reachable member only its public addresses count, and otherwise only its own.
	ips := map[netip.Addr]bool{}
	for _, at := range endpointsOf(c.Addrs) {
		if iprange.IsPublic(at.Addr()) == c.Relay {
			ips[at.Addr()] = true
		}
	}
	if len(ips) > 1 {
		merit |= meritBridge
	}
	return merit
}

// viaMember returns our addresses through a reachable member: by the first of
// its public addresses under QUIC, and the first under TCP.
func viaMember(id peer.ID, c contact) (via []ma.Multiaddr) {
	addrs := slices.Concat(c.Addrs, c.given)
	for _, kind := range []transport.Kind{transport.QUIC, transport.TCP} {
		if i := slices.IndexFunc(addrs, func(at ma.Multiaddr) bool { return transport.KindOf(at) == kind && leadsOutside(at) }); i >= 0 {
			via = append(via, addrs[i].Encapsulate(transport.Via(id)))
		}
	}
	return via
}

// outsideOffers lists the non-members that we have dialled and that relay,
// those that already hold a reservation for us first.
func (s *relays) outsideOffers() (offers []offer) {
	for _, c := range s.host.Network().Conns() {
		id := c.RemotePeer()
		spoken, _ := s.host.Peerstore().SupportsProtocols(id, circuit.ProtoIDv2Hop)
		if len(spoken) == 0 || !s.links.Foreign(id) || !transport.Outbound(c) || transport.KindOf(c.RemoteMultiaddr()) == transport.Circuit ||
			slices.ContainsFunc(offers, func(o offer) bool { return o.id == id }) {
			continue
		}
		o := offer{id: id, outside: true, session: s.sessionWith(id), via: s.viaOutside(c)}
		if b := s.reservations[id]; b != nil && (b.held || b.busy) {
			offers = slices.Insert(offers, 0, o)
		} else {
			offers = append(offers, o)
		}
	}
	return offers
}

// sessionWith names the oldest connection to p.
func (s *relays) sessionWith(p peer.ID) (session uint64) {
	for _, c := range s.host.Network().ConnsToPeer(p) {
		if opened := uint64(c.Stat().Opened.UnixNano()); session == 0 || opened < session {
			session = opened
		}
	}
	return session
}

// viaOutside returns our addresses through a relay: by the way that we reached
// it, and by TCP for callers whose UDP is blocked.
func (s *relays) viaOutside(c network.Conn) (via []ma.Multiaddr) {
	at, _ := peer.SplitAddr(c.RemoteMultiaddr())
	addrs := []ma.Multiaddr{at}
	for _, addr := range slices.SortedFunc(slices.Values(s.host.Peerstore().Addrs(c.RemotePeer())), ma.Multiaddr.Compare) {
		if len(addrs) == 1 && transport.KindOf(addr) == transport.TCP && addr[0].Equal(&at[0]) {
			addrs = union(addrs, []ma.Multiaddr{addr})
		}
	}
	for _, addr := range addrs {
		via = append(via, addr.Encapsulate(transport.Via(c.RemotePeer())))
	}
	return via
}

// reserveWith reserves with the first offers that will have us, and returns those held.
func (s *relays) reserveWith(offers []offer, want int) (held []offer) {
	for _, o := range offers {
		b := s.reservation(o.id)
		if b.held && b.session != o.session {
			b.next = time.Time{} // renew now; it stays advertised meanwhile
		}
		if want > 0 && !b.busy && !time.Now().Before(b.next) {
			s.try(o.id, b, func(ctx context.Context) (time.Duration, error) { return s.reserve(ctx, o, b) })
		}
		if b.held && want > 0 {
			held = append(held, o)
		}
		if b.held || b.busy {
			want--
		}
	}
	return held
}

func (s *relays) reservation(p peer.ID) *reservation {
	if s.reservations[p] == nil {
		s.reservations[p] = &reservation{}
	}
	return s.reservations[p]
}

// try runs work in the background. Its result is how long it is good for.
func (s *relays) try(p peer.ID, b *reservation, work func(context.Context) (time.Duration, error)) {
	b.busy = true
	s.work.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, reserveTimeout)
		defer cancel()
		wait, err := work(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil {
			s.log.Debug("cannot use a relay", zap.Stringer("peer", p), zap.Error(err))
			wait = min(relayRetry<<min(b.failures, 16), lastRelayRetry)
			b.held, b.failures = false, b.failures+1
		}
		b.busy, b.next = false, time.Now().Add(wait)
		s.changed.Raise()
	})
}

func (s *relays) reserve(ctx context.Context, o offer, b *reservation) (renewIn time.Duration, err error) {
	reservation, err := client.Reserve(network.WithNoDial(ctx, "connected"), s.links.RelayClient(), peer.AddrInfo{ID: o.id})
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b.held, b.session, b.failures = true, o.session, 0
	renewIn = time.Until(reservation.Expiration) / 2
	if !o.outside && renewIn > forever {
		return forever, nil
	}
	return min(max(renewIn, soonestRenewal), latestRenewal), nil
}

// findMore connects to reachable members while too few are connected, and
// returns the time until it has to look again.
func (s *relays) findMore(offers []offer, contacts map[peer.ID]contact) time.Duration {
	have := countReachable(offers)
	if have >= wantedRelays || s.alone() {
		s.short = time.Time{}
		return forever
	}
	if s.short.IsZero() {
		s.short = time.Now()
	}
	served := slices.ContainsFunc(offers, func(o offer) bool {
		return o.merit&meritReachable != 0 && (s.reservation(o.id).failures == 0 || s.reachability.Load().reachable())
	})
	if wait := time.Until(s.short.Add(min(time.Duration(s.addressBook.countLive())*spareRelayWait, longestSpareWait))); served && wait > 0 {
		return wait
	}
	for p, c := range contacts { // in random order, which spreads the load
		if !c.Relay || !c.Live || slices.ContainsFunc(offers, func(o offer) bool { return o.id == p }) {
			continue
		}
		b := s.reservation(p)
		if !b.busy && have < relayChoice && !time.Now().Before(b.next) {
			s.try(p, b, func(ctx context.Context) (time.Duration, error) {
				err := s.links.ConnectDirect(ctx, p)
				if l, _ := s.links.Link(p); err == nil && !l.Relay {
					return lastRelayRetry, nil // its record is out of date
				}
				return 0, err
			})
		}
		if b.busy {
			have++
		}
	}
	return forever
}

// advertise keeps the connections to the chosen relays, and publishes them.
func (s *relays) advertise(chosen []offer) {
	for p, b := range s.reservations {
		isChosen := slices.ContainsFunc(chosen, func(o offer) bool { return o.id == p })
		if isChosen && b.release == nil {
			b.release = s.links.Keep(p)
		} else if !isChosen && b.release != nil {
			b.release()
			b.release = nil
		}
	}
	var circuits, public []ma.Multiaddr
	slices.SortFunc(chosen, func(a, b offer) int { return cmp.Compare(a.id, b.id) })
	for _, o := range chosen {
		if public = append(public, o.via...); o.outside {
			circuits = append(circuits, o.via...)
		} else {
			circuits = append(circuits, transport.Via(o.id)) // the ledger has its addresses
		}
	}
	s.updateReachability(func(p *reachability) { p.circuits, p.public = circuits, public })
}

// tidy forgets the relays that are gone, and returns the time to the next step.
func (s *relays) tidy(offers []offer, contacts map[peer.ID]contact) time.Duration {
	wait := forever
	maps.DeleteFunc(s.reservations, func(p peer.ID, b *reservation) bool {
		offered := slices.ContainsFunc(offers, func(o offer) bool { return o.id == p })
		if !offered && b.held {
			b.held, b.next = false, time.Time{}
		}
		if until := time.Until(b.next); until > 0 {
			wait = min(wait, until)
		}
		return !offered && !b.busy && (!contacts[p].Live || !contacts[p].Relay)
	})
	return wait
}
