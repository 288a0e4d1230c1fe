// Package discovery finds the addresses of a network's members: on the LAN by
// mDNS, and elsewhere in a Kademlia DHT. What it finds is hearsay until a dial
// and the token proof confirm it. The node decides when to look.
package discovery

import (
	"crypto/md5"
	"encoding/hex"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"

	"github.com/mudler/edgevpn/pkg/config/token"
)

const defaultRendezvousLength = 12

// Rendezvous returns the key under which members, EdgeVPN 0.35 among them,
// look for each other at a given time.
func Rendezvous(network token.Network, at time.Time) cid.Cid {
	otp := network.OTP.DHT
	if otp.Key == "" {
		return keyOf([]byte(network.Rendezvous))
	}
	if otp.Length <= 0 {
		otp.Length = defaultRendezvousLength
	}
	// MD5 only shapes the name. The secrecy is the password's.
	sum := md5.Sum([]byte(otp.Password(at)))
	return keyOf([]byte(hex.EncodeToString(sum[:])))
}

// Windows returns the rendezvous of a time, and then those before and after it.
func Windows(network token.Network, at time.Time) []cid.Cid {
	if network.OTP.DHT.Key == "" {
		return []cid.Cid{Rendezvous(network, at)}
	}
	window := time.Duration(network.OTP.DHT.Interval) * time.Second
	return []cid.Cid{Rendezvous(network, at), Rendezvous(network, at.Add(-window)), Rendezvous(network, at.Add(window))}
}

// LastingRendezvous returns a key that depends on no clock. It lets a node with
// the wrong time find the others, and lets those be found without announcing
// themselves again in every window.
func LastingRendezvous(network token.Network) cid.Cid {
	secret := network.Key("dht rendezvous")
	return keyOf(secret[:])
}

func keyOf(name []byte) cid.Cid {
	hash, _ := multihash.Sum(name, multihash.SHA2_256, -1) // fails only for an unknown hash
	return cid.NewCidV1(cid.Raw, hash)
}
