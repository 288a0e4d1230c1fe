package compat035

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// A 0.35 peer neither relays packets nor publishes its addresses, so every node
// keeps a connection to each of them, as they do among themselves.
const (
	// firstVisit leaves a new member's record time to arrive. Later waits double.
	firstVisit, lastVisit = 2 * time.Second, 2 * time.Minute
	visitTimeout          = 30 * time.Second
	maxVisits             = 8 // at once
	maxLocated            = 8 // addresses of one peer
)

// located holds the addresses of 0.35 peers, by peer ID.
type located map[string][]string

// seeker is the tending loop's memory of the peers that it misses.
type seeker struct {
	*Wire
	missing map[peer.ID]*absence
	visits  chan struct{}
}

type absence struct {
	next time.Time
	wait time.Duration
}

func newSeeker(w *Wire) *seeker {
	return &seeker{Wire: w, missing: map[peer.ID]*absence{}, visits: make(chan struct{}, maxVisits)}
}

// step starts the visits that are due, and reports whether anybody is missing.
func (s *seeker) step() bool {
	missing := map[peer.ID]*absence{}
	for _, p := range s.ledger.LiveOwners() {
		if !s.isMissing(p) {
			continue
		}
		a := s.missing[p]
		if a == nil {
			a = &absence{time.Now().Add(firstVisit), firstVisit}
		}
		if missing[p] = a; time.Now().Before(a.next) || len(s.visits) == maxVisits {
			continue
		}
		a.next, a.wait = time.Now().Add(a.wait), min(2*a.wait, lastVisit)
		s.visits <- struct{}{}
		s.work.Go(func() {
			s.visit(p)
			<-s.visits
		})
	}
	s.missing = missing
	return len(missing) > 0
}

func (s *seeker) isMissing(p peer.ID) bool {
	// A new member's heartbeat may be well ahead of its record.
	native := s.isNative(p) || !s.Carries(p) && s.ledger.Beats(p)
	return !native && s.mayUse(p) && s.reach.Host().Network().Connectedness(p) != network.Connected
}

func (w *Wire) visit(p peer.ID) {
	ctx, cancel := context.WithTimeout(w.ctx, visitTimeout)
	defer cancel()
	if err := w.reach.Visit(ctx, p, w.locate(ctx, p)); err != nil && w.ctx.Err() == nil {
		w.log.Debug("cannot reach a 0.35 peer", zap.Stringer("peer", p), zap.Error(err))
	}
}

// locate asks a few members for a peer's addresses.
func (w *Wire) locate(ctx context.Context, p peer.ID) []ma.Multiaddr {
	const asked = 3
	links := w.links.Links()
	for _, i := range rand.Perm(len(links))[:min(len(links), asked)] {
		s, err := w.links.OpenStream(ctx, links[i].Peer, locateProtocol)
		if err != nil {
			continue
		}
		_ = s.SetDeadline(time.Now().Add(firstVisit)) // if the stream has ended, the read says so
		answer, _ := protocol.ReadFrame[located](s, maxLocateFrame)
		_ = s.Close()
		if addrs := reach.ParseAddrs(answer[p.String()]); len(addrs) > 0 {
			return addrs
		}
	}
	return nil
}

func (w *Wire) answerLocate(s network.Stream) {
	defer s.Close()
	answer := located{}
	for _, old := range slices.Collect(maps.Values(*w.admitted.Load())) {
		conn := w.connection(old)
		if conn == nil {
			continue
		}
		// With libp2p's reuse of ports, a connection comes from where the peer listens.
		addrs := slices.DeleteFunc(append([]ma.Multiaddr{conn.RemoteMultiaddr()}, w.reach.Host().Peerstore().Addrs(old.id)...),
			func(addr ma.Multiaddr) bool { return transport.KindOf(addr) == transport.Unknown })
		answer[old.id.String()] = reach.FormatAddrs(addrs[:min(len(addrs), maxLocated)])
	}
	_ = s.SetDeadline(time.Now().Add(visitTimeout))
	_ = protocol.WriteFrame(s, answer) // the caller asks another
}
