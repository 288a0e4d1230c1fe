package protocol

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/mr-tron/base58"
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

// ParseID is peer.Decode, in a fraction of the time for the usual text of an Ed25519 key.
func ParseID(text string) (peer.ID, error) {
	const usualLength = 52
	if len(text) == usualLength {
		if id, err := base58.Decode(text); err == nil && HasPublicKey(peer.ID(id)) {
			return peer.ID(id), nil
		}
	}
	return peer.Decode(text)
}

// IDCache converts between peer IDs and their text. It remembers the last pair,
// since an owner's entries mostly come in a row. The zero value is ready.
type IDCache struct {
	id   peer.ID
	text string
}

// Text is id.String.
func (c *IDCache) Text(id peer.ID) string {
	if id != c.id {
		c.id, c.text = id, base58.Encode([]byte(id))
	}
	return c.text
}

// Parse is ParseID.
func (c *IDCache) Parse(text string) (peer.ID, error) {
	if text == c.text && text != "" {
		return c.id, nil
	}
	id, err := ParseID(text)
	if err == nil && strings.HasPrefix(text, "1") { // and not a CID, which Text would not give
		c.id, c.text = id, text
	}
	return id, err
}
