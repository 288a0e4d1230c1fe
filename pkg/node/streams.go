package node

import (
	"context"
	"errors"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/transport"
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

// Host returns the libp2p host. Its NewStream reaches a member as OpenStream does.
func (n *Node) Host() host.Host { return memberHost{n.reach.Host(), n} }

// memberHost mends NewStream, which would dial a member with no idea of its
// addresses and without proving the token.
type memberHost struct {
	host.Host
	node *Node
}

func (h memberHost) NewStream(ctx context.Context, p peer.ID, ids ...protocol.ID) (s network.Stream, err error) {
	n := h.node
	if _, linked := n.links.Link(p); len(ids) == 0 || !linked && (n.wire().Carries(p) || !n.ledger.IsOwnerLive(p)) {
		return h.Host.NewStream(ctx, p, ids...)
	}
	for _, id := range ids {
		if s, err = n.OpenStream(ctx, p, id); !errors.Is(err, link.ErrNotSupported) {
			break
		}
	}
	if errors.Is(err, link.ErrForeign) || errors.Is(err, transport.ErrNoAddress) {
		return h.Host.NewStream(ctx, p, ids...) // the ledger lists the peers of a wire too
	}
	return s, err
}
