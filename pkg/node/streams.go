package node

import (
	"context"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// Handle serves a protocol to members. Anybody else's streams are reset.
func (n *Node) Handle(id protocol.ID, handle network.StreamHandler) { n.links.Handle(id, handle) }

// Unhandle stops serving a protocol.
func (n *Node) Unhandle(id protocol.ID) { n.links.Unhandle(id) }

// OpenStream opens a stream to a member, dialling if need be. The member has
// accepted the stream by the time it returns.
func (n *Node) OpenStream(ctx context.Context, p peer.ID, id protocol.ID) (network.Stream, error) {
	return n.links.OpenStream(ctx, p, id)
}

// Host returns the libp2p host.
func (n *Node) Host() host.Host { return n.reach.Host() }
