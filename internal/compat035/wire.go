// Package compat035 is the wire of EdgeVPN 0.35, which lets a network be upgraded
// one node at a time. It sleeps until such a peer names the network's topic.
//
//	guests.go    which peers are 0.35's, and which of them have shown the token
//	locate.go    finding those that only other members have met
//	hear.go      their blocks -> the ledger, through its ordinary merge
//	speak.go     the ledger -> blocks, in the forms that were heard
//	chain.go     the race for the highest block, among peers with ownership off
//	packets.go   a stream for each packet
//	streams.go   services, files and exits
//	zone.go      their PeerGuard
//	stored.go    the ledger that 0.35 left on the disk
//	rollout.go   whether it is safe to enforce
//
// docs/guide/upgrading.md describes what users see.
package compat035

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/compat035/gossip"
	"github.com/mudler/edgevpn/internal/compat035/seal"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// heartbeatInterval is a third of the window of releases 0.35.0 to 0.35.3.
	heartbeatInterval = 40 * time.Second
	defaultBroadcast  = 10 * time.Second
	// maxMessage bounds the token's limit on a message.
	maxMessage = 32 << 20
)

// Settings repeat what the 0.35 peers were configured with. Zero is their default.
type Settings struct {
	Lease     time.Duration // for which a heartbeat keeps its sender live
	Broadcast time.Duration // between two sendings of an unchanged ledger
	// Present has heartbeats sent to them even while the node owns no entry.
	Present bool
	// Stored is the last block of the node's predecessor, for a new ledger to start from.
	Stored *blockchain.Block
}

// Config describes a wire.
type Config struct {
	Settings
	Network token.Network
	Reach   *reach.Reach // not started yet
	Ledger  *blockchain.Ledger
	Logger  *zap.Logger
	// Admits has the last word on each peer. It must be quick.
	Admits func(peer.ID) bool
	Zone   Zone // nil without PeerGuard
}

// Wire is one node's end of it. The nil Wire, which a managed network has,
// carries nobody.
type Wire struct {
	config   Config
	self     peer.ID
	reach    *reach.Reach
	links    *link.Mesh
	ledger   *blockchain.Ledger
	log      *zap.Logger
	leaf     *gossip.Leaf
	handlers map[libp2pprotocol.ID]*atomic.Pointer[network.StreamHandler]
	counters counters
	started  time.Time

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
	// A send wakes the loop of that name.
	tending, speaking chan struct{}

	admitted  atomic.Pointer[map[peer.ID]*guest] // never changed once stored
	truncated atomic.Bool                        // the last block left entries out

	// exchange is held while a block is taken in or made, and comes before mu.
	exchange  sync.Mutex
	nonces    nonces
	unclaimed nonces // of blocks that did not name their author
	chain     chain

	mu     sync.Mutex
	guests map[peer.ID]*guest
	owed   bool // some peer has just subscribed, or is behind
}

// Start lets 0.35 peers find the node.
func Start(c Config) *Wire {
	c.Lease, c.Broadcast = cmp.Or(c.Lease, policy.HealthcheckTTL), cmp.Or(c.Broadcast, defaultBroadcast)
	host := c.Reach.Host()
	w := &Wire{
		config: c, self: host.ID(), reach: c.Reach, links: c.Reach.Links(), ledger: c.Ledger, log: c.Logger,
		handlers: map[libp2pprotocol.ID]*atomic.Pointer[network.StreamHandler]{},
		tending:  make(chan struct{}, 1), speaking: make(chan struct{}, 1), guests: map[peer.ID]*guest{},
	}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.admitted.Store(new(map[peer.ID]*guest))
	if c.Stored != nil {
		w.restore(*c.Stored)
	}
	w.started = time.Now()
	for _, id := range streamProtocols() {
		w.handlers[id] = new(atomic.Pointer[network.StreamHandler])
	}
	for id := range w.handlers {
		host.SetStreamHandler(id, w.accept)
	}
	w.leaf = gossip.Start(gossip.Config{
		Host: host, MaxSize: min(cmp.Or(c.Network.MaxMessageSize, maxMessage), maxMessage),
		Wanted: w.wants, Joined: w.joined, Deliver: w.deliver,
	})
	w.links.Handle(protocol.LocateProtocol, w.answerLocate)
	w.work.Go(w.tend)
	w.work.Go(w.speak)
	return w
}

// Close comes before that of the node's Reach and ledger.
func (w *Wire) Close() {
	if w == nil {
		return
	}
	w.links.Unhandle(protocol.LocateProtocol)
	w.mu.Lock()
	w.cancel()
	w.mu.Unlock()
	w.leaf.Close()
	w.work.Wait()
}

func (w *Wire) wants(topic string) bool {
	return slices.ContainsFunc(seal.Around(w.config.Network, time.Now()), func(window seal.Window) bool {
		return topic == window.LedgerTopic || topic == window.PublicTopic && w.config.Zone != nil
	})
}

// windowOf returns the present window, or its neighbour, that has a topic.
func (w *Wire) windowOf(topic string) (seal.Window, bool) {
	for _, window := range seal.Around(w.config.Network, time.Now()) {
		if topic == window.LedgerTopic {
			return window, true
		}
	}
	return seal.Window{}, false
}

func wake(loop chan<- struct{}) {
	select {
	case loop <- struct{}{}:
	default:
	}
}

// sleep waits for d, and reports whether ctx is still running.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
