package compat035

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/compat035/seal"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const challengeText = "challenge"

// Zone is a node's PeerGuard.
type Zone interface {
	// Admit returns why the gate keeps a peer out, or nil.
	Admit(peer.ID) error
	// LegacyAnswer returns the node's signature of a challenge, or "".
	LegacyAnswer(challenge string) string
}

func isZoneBucket(bucket string) bool {
	return bucket == protocol.TrustZoneBucket || bucket == protocol.TrustKeysBucket
}

// shutsUsOut reports whether a block has authorised keys, and a zone without us.
func (w *Wire) shutsUsOut(b blockchain.Block) bool {
	return len(b.Storage[protocol.TrustKeysBucket]) > 0 && b.Storage[protocol.TrustZoneBucket][w.self.String()].Value == ""
}

// challenge asks the guests that do not list us in their zone to do so.
func (w *Wire) challenge() {
	if w.config.Zone == nil {
		return
	}
	needed := false
	w.mu.Lock()
	for _, g := range w.guests {
		needed = needed || w.isListener(g) && g.said.shutsUsOut
	}
	w.mu.Unlock()
	if !needed {
		return
	}
	answer := w.config.Zone.LegacyAnswer(challengeText)
	for _, window := range seal.Around(w.config.Network, time.Now()) {
		if answer != "" && w.leaf.Subscribed(window.PublicTopic) {
			_ = w.leaf.Publish(window.PublicTopic, window.Seal([]byte(challengeText), &seal.Annotations{Signature: answer})) // it is small
		}
	}
}

// gated lists the peers that have named our topic, and that our own gate keeps out.
func (w *Wire) gated() (peers []peer.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for p, g := range w.guests {
		if w.config.Zone != nil && w.config.Zone.Admit(p) != nil && w.connection(g) != nil {
			peers = append(peers, p)
		}
	}
	slices.Sort(peers)
	return peers
}
