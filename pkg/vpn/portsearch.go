package vpn

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/punch"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

const (
	// A question is asked askTries times, askInterval apart.
	askTries, askInterval = 8, 250 * time.Millisecond
	// spareBuffer holds a probe or a reply.
	spareBuffer = 128
	// paceBurst is how many datagrams may leave at once.
	paceBurst = 32
)

// portSearch is one try at a direct path through a symmetric NAT. It has a goroutine of its own.
type portSearch struct {
	v       *VPN
	peer    *remote
	reports chan protocol.NATReport // the peer's
	begun   atomic.Bool             // the ends have agreed on it
}

func (s *portSearch) run(ctx context.Context) searchResult {
	relays := s.v.bestRelays(s.peer)
	ours, ok := s.describe(ctx, relays)
	if !ok {
		return searchResult{}
	}
	theirs, ok := s.swapReports(ctx, ours)
	if !ok {
		return searchResult{}
	}
	ctx, cancel := context.WithTimeout(ctx, punch.Length)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer cancel()
	tasks.Go(func() { s.repeatAnswer(ctx, ours) })

	plan := punch.For(ours, theirs, s.v.node.ID() < s.peer.id, rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
	switch {
	case ours.Ports == protocol.PortsSame && theirs.Ports == protocol.PortsSame, ours.Endpoint.Addr() == theirs.Endpoint.Addr():
		return searchResult{outcome: searchNeedless}
	case plan.IsEmpty():
		return searchResult{outcome: searchHopeless}
	case !s.isWitnessed(ctx, theirs.Endpoint.Addr(), relays):
		return searchResult{}
	}
	s.begun.Store(true)
	s.v.counters.add(portSearches, 1)
	tasks.Go(func() { s.probe(ctx, theirs.Endpoint.Addr(), plan.Probes) })
	return searchResult{searchFailed, s.listen(ctx, theirs.Endpoint, plan.Sockets)}
}

// ask calls send until answer has something, and reports whether it came to that.
func ask[T any](ctx context.Context, send func(), answer <-chan T) (got T, ok bool) {
	again := time.NewTicker(askInterval)
	defer again.Stop()
	for range askTries {
		send()
		select {
		case got = <-answer:
			return got, true
		case <-again.C:
		case <-ctx.Done():
			return got, false
		}
	}
	return got, false
}

// say has a member's controller send it a message by the current way.
func (v *VPN) say(to *remote, t protocol.DatagramType, body []byte) {
	v.tell(to, func(c *controller) {
		way, _ := c.finder.Current()
		c.send(way, t, body)
	})
}

// describe finds out what our NAT does. Only a relay can show that its ports come in sequence.
func (s *portSearch) describe(ctx context.Context, relays []*remote) (report protocol.NATReport, ok bool) {
	relays = slices.DeleteFunc(slices.Clone(relays), func(r *remote) bool {
		return r.outlet.Load() == nil || !r.lastReport().outside.IsValid()
	})
	var nat types.NAT
	switch report.Endpoint, nat = s.v.reach.Outside(); nat {
	case types.NATOrdinary, types.NATNone:
		if report.Endpoint.IsValid() {
			report.Ports = protocol.PortsSame
			return report, true
		}
	case types.NATSymmetric:
		report.Ports = protocol.PortsDiffer
	default:
	}
	if len(relays) == 0 { // our own port is also what a report by TCP alone leaves
		return report, report.Endpoint.IsValid() && (nat == types.NATSymmetric || int(report.Endpoint.Port()) != s.v.socket.Port())
	}
	var samples [punch.Samples]punch.Sample
	for i := range samples {
		own, seen, ok := s.sample(ctx, relays[0])
		if samples[i] = (punch.Sample{Own: own, Seen: seen.Port()}); !ok {
			return report, false
		}
		if report.Endpoint.Addr() != seen.Addr() {
			report.Endpoint = netip.AddrPortFrom(seen.Addr(), uint16(s.v.socket.Port()))
		}
	}
	return punch.Describe(report, samples), true
}

// sample probes a relay from a new socket, and returns that socket's port and where the relay saw it.
func (s *portSearch) sample(ctx context.Context, relay *remote) (own uint16, seen netip.AddrPort, ok bool) {
	spare, err := s.openSpare(relay.lastReport().outside)
	if err != nil {
		return 0, seen, false
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	defer spare.Close()
	probe, replied := protocol.Probe{ID: rand.Uint64()}, make(chan netip.AddrPort, 1)
	reading.Go(func() {
		for buffer := make([]byte, spareBuffer); ; {
			datagram, err := spare.Receive(buffer)
			if err != nil {
				return
			}
			// The relay's own probes go unanswered, so it never takes this socket for a path.
			if reply, ok := s.v.openReply(datagram); ok && reply.ID == probe.ID {
				replied <- reply.Observed
				return
			}
		}
	})
	seen, ok = ask(ctx, func() { _ = spare.Send(sealProbe(relay.outlet.Load(), probe), 0) }, replied) // a failure shows as silence
	return spare.Port(), seen, ok && seen.Addr().Is4()
}

func (s *portSearch) openSpare(to netip.AddrPort) (*udp.Spare, error) {
	if !s.v.searches.entries.Allow() {
		return nil, errNATBudget
	}
	return s.v.socket.OpenSpare(to)
}

var errNATBudget = errors.New("searches have made as many entries in the NAT's table as they may")

func (v *VPN) openReply(datagram []byte) (protocol.Reply, bool) {
	h, ok := protocol.ParseHeader(datagram)
	r := v.keys.find(h.Index)
	if !ok || h.Type != protocol.TypeReply || r == nil {
		return protocol.Reply{}, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	body, err := r.key.Open(datagram, h, new(session.Nonce))
	if err != nil {
		return protocol.Reply{}, false
	}
	return protocol.ParseReply(body)
}

func (s *portSearch) swapReports(ctx context.Context, ours protocol.NATReport) (theirs protocol.NATReport, ok bool) {
	if len(s.reports) > 0 {
		theirs, ok = <-s.reports, true
	} else {
		theirs, ok = ask(ctx, func() { s.v.say(s.peer, protocol.TypeNATReport, ours.Append(nil)) }, s.reports)
	}
	if ok {
		s.answer(ours, theirs)
	}
	return theirs, ok
}

// answer sends our report, unless the peer's shows that it has it.
func (s *portSearch) answer(ours, theirs protocol.NATReport) {
	if ours.Answer = true; !theirs.Answer {
		s.v.say(s.peer, protocol.TypeNATReport, ours.Append(nil))
	}
}

// repeatAnswer serves a peer that has lost our report.
func (s *portSearch) repeatAnswer(ctx context.Context, ours protocol.NATReport) {
	for {
		select {
		case theirs := <-s.reports:
			s.answer(ours, theirs)
		case <-ctx.Done():
			return
		}
	}
}

// isWitnessed keeps a member from aiming us at an address that is not its own. One of our
// relays must have had an answer from it there. Its word is taken only if we have none, or each
// has proved too old or out of UDP's reach: the peer can pick a time when we have no session with any.
func (s *portSearch) isWitnessed(ctx context.Context, at netip.Addr, relays []*remote) bool {
	relays = slices.DeleteFunc(relays, func(r *remote) bool {
		out, report := r.outlet.Load(), r.lastReport()
		return out != nil && (out.key.Flags&protocol.NATReports == 0 || report.way.Kind == path.Stream && time.Since(report.since) >= relayPatience)
	})
	if len(relays) == 0 {
		return true
	}
	sighting := protocol.Sighting{Of: s.peer.handle, At: at.As4()}
	_, ok := ask(ctx, func() {
		for _, r := range relays {
			if out := r.outlet.Load(); out == nil {
				s.v.mark(r, markCarried) // opens a session
			} else if out.key.Flags&protocol.NATReports != 0 {
				s.v.say(r, protocol.TypeSighting, sighting.Append(nil))
			}
		}
	}, s.v.searches.await(sighting, relays))
	return ok
}

// newPace makes up for late wake-ups. A ticker would skip them, and a busy host would send too little in time.
func newPace(interval time.Duration) *rate.Limiter {
	return rate.NewLimiter(rate.Every(interval), paceBurst)
}

// probe sends from the node's own port. The peer answers a probe that gets through, and the finder takes it from there.
func (s *portSearch) probe(ctx context.Context, at netip.Addr, probes []punch.Probe) {
	sender, pace := s.v.socket.NewSender(), newPace(punch.ProbeInterval)
	wake.Sleep(ctx, punch.HeadStart)
	for _, p := range probes {
		datagram := sealProbe(s.peer.outlet.Load(), protocol.Probe{})
		if pace.Wait(ctx) != nil || datagram == nil || p.New && !s.v.searches.entries.Allow() {
			return
		}
		sender.SendHops(datagram, netip.AddrPortFrom(at, p.Port), p.Hops)
	}
}

// listen opens sockets towards the peer until ctx ends, or returns the way by the first that the peer reaches.
func (s *portSearch) listen(ctx context.Context, to netip.AddrPort, count int) (way path.Way) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		spares  []*udp.Spare
		reached atomic.Pointer[udp.Spare]
		reading sync.WaitGroup
	)
	start, pace := time.Now(), newPace(punch.OpenerInterval)
	opener := udp.Opener()
	for len(spares) < count && pace.Wait(ctx) == nil {
		spare, err := s.openSpare(to)
		if err != nil {
			s.v.log.Debug("a search of ports has fewer sockets than it should", zap.Error(err))
			break
		}
		spares = append(spares, spare)
		reading.Go(func() {
			if _, err := spare.Receive(make([]byte, spareBuffer)); err == nil && reached.CompareAndSwap(nil, spare) {
				cancel()
			}
		})
		_ = spare.Send(opener, punch.Rounds[0].Hops) // others may get through
	}
	for _, round := range punch.Rounds[1:] {
		wake.Sleep(ctx, time.Until(start.Add(round.After)))
		for i := 0; i < len(spares) && pace.Wait(ctx) == nil; i++ {
			_ = spares[i].Send(opener, round.Hops)
		}
	}
	<-ctx.Done()
	reached.CompareAndSwap(nil, new(udp.Spare)) // it is too late for any other
	for _, spare := range spares {
		if spare != reached.Load() {
			_ = spare.Close()
		} else if local, err := s.v.socket.Keep(spare); err == nil {
			way = path.Way{Kind: path.Direct, Endpoint: to, Local: local}
		}
	}
	reading.Wait()
	return way
}
