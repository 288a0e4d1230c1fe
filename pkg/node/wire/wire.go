// Package wire is how a second family of protocols plugs into a node, so that
// peers which do not speak the node's own can belong to its network. The node,
// the tunnel and the services know such peers only through these interfaces.
package wire

import (
	"context"
	"crypto/ecdsa"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/reach"
)

// Plugin makes a node's end of a wire.
type Plugin interface {
	// Lease is how long one of the wire's peers stays live after a sign of life.
	// Zero stands for the ledger's default.
	Lease() time.Duration
	// Start is called before the node answers or dials anybody.
	Start(Node) Wire
}

// Node is what a node lends to its plug-in.
type Node struct {
	Network token.Network
	Reach   *reach.Reach
	Ledger  *blockchain.Ledger
	Logger  *zap.Logger

	Lease        time.Duration // of the wire's peers, as the ledger was told
	NewLedger    bool          // no earlier run has stored anything in Ledger
	AlwaysListed bool          // the wire's peers are to list the node even while it owns no entry

	// Gate returns why PeerGuard keeps a peer out. It is nil without PeerGuard.
	Gate func(peer.ID) error
	// GateKey answers PeerGuard's challenges, and may be nil.
	GateKey *ecdsa.PrivateKey
}

// Wire is a running plug-in. It trades ledger entries with its peers by itself.
type Wire interface {
	Members
	Packets
	Streams
	// Close comes before that of the node's Reach and ledger.
	Close()
}

// Members tells who is on a wire, and how it fares.
type Members interface {
	// Name is what messages call the program that the wire's peers run.
	Name() string
	// Carries reports, without a lock, whether p is admitted and is reached by this wire.
	Carries(p peer.ID) bool
	// Peers lists the live ones by ID, admitted or not.
	Peers() []types.LegacyPeer
	// Rollout returns nil for a network that has finished an upgrade, or never had one.
	Rollout() *types.Rollout
	Warnings() []health.Warning
	Counters() map[string]uint64
}

// Packets carries the tunnel's IP packets, whole and with their checksums.
type Packets interface {
	// MTU is the size of the largest packet that a peer should be sent.
	MTU() int
	// Send queues a copy of a packet. It never blocks, and reports whether there was room.
	Send(to peer.ID, packet []byte) bool
	// Receive has deliver called, on many goroutines, with each packet that
	// arrives. Whether its sender may send it is for deliver to check.
	Receive(deliver func(from peer.ID, packet []byte)) (stop func())
}

// Streams carries connections to services, files and exits, which are told
// apart by their bucket of the ledger. A stream holds nothing but the payload.
type Streams interface {
	// Open connects to what a peer offers. Only an exit takes a target. The caller
	// must have put this node in the users bucket. Errors are *protocol.Refusal.
	Open(ctx context.Context, owner peer.ID, bucket, target string) (network.Stream, error)
	// Serve hands the streams of admitted callers to offers.
	Serve(offers Offers) (stop func())
}

// Offers is what a node offers, behind the limits and access rules that every
// caller meets. A stream names no offer, so it is reset unless its bucket has
// exactly one. Pass and Proxy return at once, and take the stream over.
type Offers interface {
	// Offered returns the names of the offers in a bucket.
	Offered(bucket string) []string
	// Pass joins a stream to the service, or fills it with the file.
	Pass(s network.Stream, bucket string)
	// Proxy runs serve, which reads the caller's request and makes it through the exit.
	Proxy(s network.Stream, serve func(context.Context, Dialer) error)
}

// Dialer connects to a host and port through the node's exit.
type Dialer func(ctx context.Context, target string) (net.Conn, error)
