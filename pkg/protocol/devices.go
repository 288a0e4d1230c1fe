package protocol

import (
	"crypto/sha256"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A WireGuard device's ID has the form of a peer ID, so that rules, grants and
// revocations can name it. It holds its gateway's ID and a hash of the device's
// public key. No host key has such an ID, and no gateway can make up another's.
const (
	deviceKeyHashSize = 8
	// deviceIDPrefix starts an identity multihash of 47 bytes. That of a host key has 0x08 in place of the D.
	deviceIDPrefix = "\x00\x2fD"
)

// DeviceID returns the ID of the device with that WireGuard public key at a gateway.
func DeviceID(gateway peer.ID, publicKey []byte) peer.ID {
	sum := sha256.Sum256(publicKey)
	return deviceIDPrefix + gateway + peer.ID(sum[:deviceKeyHashSize])
}

// GatewayOf reports whether id is a device's, and returns its gateway.
func GatewayOf(id peer.ID) (gateway peer.ID, isDevice bool) {
	rest, found := strings.CutPrefix(string(id), deviceIDPrefix)
	if !found || len(rest) < deviceKeyHashSize {
		return "", false
	}
	if gateway = peer.ID(rest[:len(rest)-deviceKeyHashSize]); !HasPublicKey(gateway) {
		return "", false
	}
	return gateway, true
}

// DeviceRef is the text of the device's ID, in an entry that a gateway holds for one. It is otherwise empty.
type DeviceRef string

// Of returns the device, if it is one of the entry's owner.
func (d DeviceRef) Of(owner peer.ID) (id peer.ID, ok bool) {
	if d == "" {
		return "", false
	}
	id, _ = peer.Decode(string(d)) // what is no ID has no gateway
	if gateway, isDevice := GatewayOf(id); !isDevice || gateway != owner {
		return "", false
	}
	return id, true
}

// Or returns whom an entry is for: the owner's device, or else the owner.
func (d DeviceRef) Or(owner peer.ID) peer.ID {
	if id, ok := d.Of(owner); ok {
		return id
	}
	return owner
}
