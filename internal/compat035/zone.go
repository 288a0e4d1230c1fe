package compat035

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/compat035/seal"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const challengeText = "challenge"

func isZoneBucket(bucket string) bool {
	return bucket == protocol.TrustZoneBucket || bucket == protocol.TrustKeysBucket
}

// shutsUsOut reports whether a block has authorised keys, and a zone without us.
func (w *Wire) shutsUsOut(b blockchain.Block) bool {
	return len(b.Storage[protocol.TrustKeysBucket]) > 0 && b.Storage[protocol.TrustZoneBucket][w.self.String()].Value == ""
}

// challenge asks the peers that do not list us in their zone to do so.
func (w *Wire) challenge() {
	if w.node.GateKey == nil {
		return
	}
	needed := false
	w.mu.Lock()
	for _, old := range w.peers {
		needed = needed || w.isListener(old) && old.said.shutsUsOut
	}
	w.mu.Unlock()
	if !needed {
		return
	}
	answer := sign(w.node.GateKey, challengeText)
	for _, window := range seal.Around(w.node.Network, time.Now()) {
		if w.leaf.Subscribed(window.PublicTopic) {
			_ = w.leaf.Publish(window.PublicTopic, window.Seal([]byte(challengeText), &seal.Annotations{Signature: answer})) // it is small
		}
	}
}

// sign answers a challenge. Anyone who hears such an answer can repeat it, so we
// give them and take none. What is signed is the hash's 64 characters, not the 32
// bytes that they spell.
func sign(key *ecdsa.PrivateKey, challenge string) string {
	sum := sha256.Sum256([]byte(challenge))
	signature, _ := ecdsa.SignASN1(rand.Reader, key, hex.AppendEncode(nil, sum[:])) // fails only for a key that could not have been parsed
	return base64.URLEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "SIGNATURE", Bytes: signature}))
}

// gated lists the peers that have named our topic, and that our own gate keeps out.
func (w *Wire) gated() (peers []peer.ID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for p, old := range w.peers {
		if w.node.Gate != nil && w.node.Gate(p) != nil && w.connection(old) != nil {
			peers = append(peers, p)
		}
	}
	slices.Sort(peers)
	return peers
}
