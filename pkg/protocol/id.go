package protocol

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
)

// NetworkID names a network. It is derived from the token one way, so it is
// safe to show and to store in the clear.
type NetworkID [16]byte

// String returns the ID in lower-case hex.
func (id NetworkID) String() string { return hex.EncodeToString(id[:]) }

// ParseNetworkID is the reverse of String.
func ParseNetworkID(text string) (NetworkID, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != len(NetworkID{}) {
		return NetworkID{}, errors.New("a network's ID has 32 hexadecimal digits")
	}
	return NetworkID(raw), nil
}

// ed25519IDPrefix is what a peer ID holds before an Ed25519 key.
const ed25519IDPrefix = "\x00\x24\x08\x01\x12\x20"

// PublicKey returns the Ed25519 key inside a peer ID, or nil if it holds none.
func PublicKey(id peer.ID) ed25519.PublicKey {
	if !HasPublicKey(id) {
		return nil
	}
	return ed25519.PublicKey(id[len(ed25519IDPrefix):])
}

// HasPublicKey reports whether a peer ID holds an Ed25519 key.
func HasPublicKey(id peer.ID) bool {
	return len(id) == len(ed25519IDPrefix)+ed25519.PublicKeySize && strings.HasPrefix(string(id), ed25519IDPrefix)
}

// PeerID returns the peer ID of an Ed25519 key.
func PeerID(key ed25519.PublicKey) peer.ID { return peer.ID(ed25519IDPrefix + string(key)) }
