package sim

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

// AddAs is Add for a node whose key also signs outside the ledger. Inside it, the stand-in does.
func (w *World) AddAs(id peer.ID, c replica.Config) *Node {
	n := w.Add(c)
	delete(w.byID, n.ID)
	n.ID, n.Config.Signer, w.byID[id] = id, standIn(id), n
	return n
}

// HangUp closes the stream to a neighbour.
func (n *Node) HangUp(other *Node) { n.hangUp(n.stream(other.ID), n.world.Latency) }
