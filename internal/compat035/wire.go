// Package compat035 is the plug-in for the wire of EdgeVPN 0.35, which lets a
// network be upgraded one node at a time. It sleeps until such a peer names the
// network's topic. Package wire says how it is attached.
//
//	peers.go     which peers are 0.35's, and which of them have shown the token
//	locate.go    finding those that only other members have met
//	hear.go      their blocks -> the ledger, through its ordinary merge
//	speak.go     the ledger -> blocks, in the forms that were heard
//	chain.go     the race for the highest block, among peers with ownership off
//	packets.go   a stream for each packet
//	streams.go   services, files and exits
//	exit.go      the one HTTP request that a stream to an exit carries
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
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/compat035/gossip"
	"github.com/mudler/edgevpn/internal/compat035/seal"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/node/wire"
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

// New returns the plug-in. It stays off in a managed network, which 0.35 cannot join.
func New(s Settings) wire.Plugin { return plugin{s} }

type plugin struct{ settings Settings }

func (p plugin) Lease() time.Duration { return p.settings.Lease }

// Wire is one node's end of it. It implements wire.Wire.
type Wire struct {
	config   Settings
	node     wire.Node
	self     peer.ID
	reach    *reach.Reach
	links    *link.Manager
	ledger   *blockchain.Ledger
	log      *zap.Logger
	leaf     *gossip.Leaf
	offers   atomic.Pointer[wire.Offers]           // nil while the node has no services
	receiver atomic.Pointer[func(peer.ID, []byte)] // nil while it has no tunnel
	counters counters
	started  time.Time

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
	// A send wakes the loop of that name.
	tending, speaking chan struct{}

	admitted     atomic.Pointer[map[peer.ID]*oldPeer] // never changed once stored
	truncated    atomic.Bool                          // the last block left entries out
	memberCalled atomic.Bool                          // a program on one of our own nodes has opened a service stream

	// exchange is held while a block is taken in or made, and comes before mu.
	exchange  sync.Mutex
	nonces    nonces
	unclaimed nonces // of blocks that did not name their author
	chain     chain

	mu    sync.Mutex
	peers map[peer.ID]*oldPeer
	owed  bool // some peer has just subscribed, or is behind
}

// Start lets 0.35 peers find the node.
func (p plugin) Start(n wire.Node) wire.Wire {
	if n.Network.Managed() {
		return wire.None()
	}
	c, host := p.settings, n.Reach.Host()
	c.Lease, c.Broadcast, c.Present = cmp.Or(n.Lease, policy.HealthcheckTTL), cmp.Or(c.Broadcast, defaultBroadcast), c.Present || n.AlwaysListed
	w := &Wire{
		config: c, node: n, self: host.ID(), reach: n.Reach, links: n.Reach.Links(), ledger: n.Ledger, log: n.Logger,
		tending: make(chan struct{}, 1), speaking: make(chan struct{}, 1), peers: map[peer.ID]*oldPeer{},
	}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.admitted.Store(new(map[peer.ID]*oldPeer))
	if c.Stored != nil && n.NewLedger {
		w.restore(*c.Stored)
	}
	w.started = time.Now()
	host.SetStreamHandler(packetProtocol, w.acceptPacket)
	for bucket, id := range streamProtocols() {
		host.SetStreamHandler(id, func(s network.Stream) { w.acceptStream(s, bucket) })
	}
	w.leaf = gossip.Start(gossip.Config{
		Host: host, MaxSize: min(cmp.Or(n.Network.MaxMessageSize, maxMessage), maxMessage),
		Wanted: w.wants, Joined: w.joined, Deliver: w.deliver,
	})
	w.links.Handle(locateProtocol, w.answerLocate)
	w.work.Go(w.tend)
	w.work.Go(w.speak)
	return w
}

// Name implements wire.Members.
func (*Wire) Name() string { return "EdgeVPN 0.35" }

// Close implements wire.Wire.
func (w *Wire) Close() {
	w.links.Unhandle(locateProtocol)
	w.mu.Lock()
	w.cancel()
	w.mu.Unlock()
	w.leaf.Close()
	w.work.Wait()
}

func (w *Wire) wants(topic string) bool {
	return slices.ContainsFunc(seal.Around(w.node.Network, time.Now()), func(window seal.Window) bool {
		return topic == window.LedgerTopic || topic == window.PublicTopic && w.node.Gate != nil
	})
}

// windowOf returns the present window, or its neighbour, that has a topic.
func (w *Wire) windowOf(topic string) (seal.Window, bool) {
	for _, window := range seal.Around(w.node.Network, time.Now()) {
		if topic == window.LedgerTopic {
			return window, true
		}
	}
	return seal.Window{}, false
}
