package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// A guest takes extracts from the relays in its invite, and from so many other members that it is linked with.
	otherSources = 2
	// A source that has failed is left alone for firstSourceRetry, which doubles while it is out of reach.
	firstSourceRetry, lastSourceRetry = 500 * time.Millisecond, time.Minute
	sourceTimeout                     = 10 * time.Second
)

// IsGuest reports whether the node is a guest of a managed network: it has no token, and of the ledger only an extract.
func (n *Node) IsGuest() bool { return n.config.Network.Guest }

// arrangeForGuests has the links follow the guard's word on guests. A guest itself has no token to search by, and relays for nobody.
func (n *Node) arrangeForGuests(c *Config) {
	if !c.Network.Managed() {
		return
	}
	c.Guests = n.guard
	if n.IsGuest() {
		c.DHT, c.MDNS, c.Relay, n.config.Relay = nil, nil, false, false
	}
}

func (n *Node) replicatesWith(p peer.ID) bool { return !n.IsGuest() && !n.guard.IsGuest(p) }

// serveExtracts answers guests until ctx ends.
func (n *Node) serveExtracts(ctx context.Context) {
	n.links.Handle(protocol.ExtractProtocol, func(s network.Stream) {
		defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
		err := n.guard.ServeGuest(ctx, s, s.Conn().RemotePeer(), n.ledger)
		n.config.Logger.Debug("stream from a guest ended", zap.Stringer("peer", s.Conn().RemotePeer()), zap.Error(err))
		_ = s.Reset()
	})
}

// sources are the members from which a guest takes extracts.
type sources struct {
	mu   sync.Mutex
	open map[peer.ID]bool
	free chan struct{}
}

// followExtracts keeps a guest's sources open until ctx ends.
func (n *Node) followExtracts(ctx context.Context) {
	linked, stop := n.reach.WatchLinks()
	defer stop()
	s := &sources{open: map[peer.ID]bool{}, free: make(chan struct{}, 1)}
	for _, relay := range n.guard.Relays() {
		n.work.Go(func() { n.followRelay(ctx, relay) })
	}
	for {
		for _, l := range n.links.Links() {
			if !l.Guest && !slices.Contains(n.guard.Relays(), l.Peer) && s.add(l.Peer) {
				n.work.Go(func() {
					n.followSource(ctx, l.Peer)
					wake.Sleep(ctx, firstSourceRetry)
					s.remove(l.Peer)
				})
			}
		}
		select {
		case <-linked:
		case <-s.free:
		case <-ctx.Done():
			return
		}
	}
}

func (s *sources) add(p peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[p] || len(s.open) >= otherSources {
		return false
	}
	s.open[p] = true
	return true
}

func (s *sources) remove(p peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, p)
	wake.Up(s.free)
}

// followRelay dials, so that no other member can keep the guest to itself.
func (n *Node) followRelay(ctx context.Context, relay peer.ID) {
	linked, stop := n.reach.WatchLinks()
	defer stop()
	for wait := firstSourceRetry; ctx.Err() == nil && slices.Contains(n.guard.Relays(), relay); wait = min(2*wait, lastSourceRetry) {
		if n.followSource(ctx, relay) {
			wait = firstSourceRetry
		}
		wake.Sleep(ctx, firstSourceRetry)
		waiting, cancel := context.WithTimeout(ctx, wait-firstSourceRetry)
		for _, up := n.links.Link(relay); !up && wake.Wait(waiting, linked); {
			_, up = n.links.Link(relay)
		}
		cancel()
	}
}

// followSource returns when the stream has ended, and reports whether there was one.
func (n *Node) followSource(ctx context.Context, p peer.ID) bool {
	dialling, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	s, err := n.links.OpenStream(dialling, p, protocol.ExtractProtocol)
	if err == nil {
		defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
		err = n.guard.FollowExtracts(ctx, s, p, n.ledger)
		_ = s.Reset()
	}
	n.config.Logger.Debug("no extracts from a member", zap.Stringer("peer", p), zap.Error(err))
	return s != nil
}
