package entry

import (
	"crypto/ed25519"
	"errors"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// Signer signs as one peer.
type Signer interface {
	ID() peer.ID
	Sign(message []byte) []byte
}

// Verifier reports whether signer signed message. Only simulations use another than Verify.
type Verifier func(signer peer.ID, message, signature []byte) bool

// Verify checks an Ed25519 signature with the key inside the signer's peer ID.
func Verify(signer peer.ID, message, signature []byte) bool {
	key := protocol.PublicKey(signer)
	return key != nil && ed25519.Verify(key, message, signature)
}

// NewSigner returns the signer for a libp2p key.
func NewSigner(key crypto.PrivKey) (Signer, error) {
	if key == nil || key.Type() != crypto.Ed25519 {
		return nil, errors.New("the ledger needs an Ed25519 key")
	}
	raw, err := key.Raw()
	if err != nil {
		return nil, err
	}
	return keySigner{protocol.PeerID(raw[ed25519.SeedSize:]), raw}, nil
}

type keySigner struct {
	id  peer.ID
	key ed25519.PrivateKey
}

func (s keySigner) ID() peer.ID                { return s.id }
func (s keySigner) Sign(message []byte) []byte { return ed25519.Sign(s.key, message) }

// SignedBy returns e with s as its owner, and s's signature.
func (e Entry) SignedBy(s Signer) Entry {
	e.Owner = s.ID()
	e.Sig = s.Sign(e.SignedBytes())
	return e
}

// Verifies reports whether the entry's owner signed it.
func (e Entry) Verifies(verify Verifier) bool { return verify(e.Owner, e.SignedBytes(), e.Sig) }
