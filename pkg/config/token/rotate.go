package token

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Rotate returns the same network's next token, all of whose secrets follow from
// secret. at is the time of the decision, in Unix milliseconds.
func (n Network) Rotate(secret string, at int64) Network {
	derive := func(label string) string {
		return hex.EncodeToString(must(hkdf.Key(sha256.New, []byte(secret), []byte("edgevpn rotation v1"), label, 32)))[:secretLength]
	}
	next := n
	next.KeptID, next.Rotated, next.Invite = n.ID().String(), at, nil
	next.OTP.Crypto.Key, next.RoomName, next.Rendezvous, next.MDNS = secret, derive("room"), derive("rendezvous"), derive("mdns")
	if n.OTP.DHT.Key != "" {
		next.OTP.DHT.Key = derive("dht")
	}
	if key := n.Recovery(); key != "" {
		next = next.WithRecovery(key)
	}
	return next
}

// Secret returns what Rotate made the token from.
func (n Network) Secret() string { return n.OTP.Crypto.Key }

// ManagedBy returns the token that an open network has once it has a first admin key.
func (n Network) ManagedBy(root peer.ID) Network {
	n.KeptID, n.Admin = n.ID().String(), root.String()
	return n
}
