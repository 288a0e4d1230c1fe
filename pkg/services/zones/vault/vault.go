// Package vault encrypts a secret to members, given only their peer IDs.
//
// The secret goes under a fresh AES-256-GCM key, and that key to each member by
// HPKE (RFC 9180), using the X25519 form of the member's Ed25519 host key.
package vault

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha512"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const keySize = 32

// Seal encrypts secret to the readers. It opens only with the same purpose, so
// nobody can pass it off as the secret of something else.
func Seal(secret []byte, purpose string, readers []peer.ID) (*protocol.Sealed, error) {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // never fails
	box, err := newBox(key)
	if err != nil {
		return nil, err
	}
	sealed := &protocol.Sealed{Box: box.Seal(nil, nil, secret, nil), Keys: map[string][]byte{}}
	for _, reader := range readers {
		public, err := publicKey(reader)
		if err == nil {
			sealed.Keys[reader.String()], err = hpke.Seal(public, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(purpose), key)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot encrypt to %s: %w", reader, err)
		}
	}
	return sealed, nil
}

// Open decrypts what Seal encrypted to the member with this host key.
func Open(sealed *protocol.Sealed, purpose string, host ed25519.PrivateKey) ([]byte, error) {
	scalar := sha512.Sum512(host.Seed()) // RFC 8032, section 5.1.5
	private, err := hpke.DHKEM(ecdh.X25519()).NewPrivateKey(scalar[:keySize])
	if err != nil {
		return nil, err
	}
	self := protocol.PeerID(ed25519.PublicKey(host[ed25519.SeedSize:]))
	wrapped, found := sealed.Keys[self.String()]
	if !found {
		return nil, errors.New("it is not encrypted to this node")
	}
	key, err := hpke.Open(private, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(purpose), wrapped)
	if err != nil {
		return nil, err
	}
	box, err := newBox(key)
	if err != nil {
		return nil, err
	}
	return box.Open(nil, nil, sealed.Box, nil)
}

func newBox(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// publicKey maps the Edwards point in a peer ID to Curve25519: u = (1+y)/(1-y),
// as in RFC 7748, section 4.1. Nothing here is secret.
func publicKey(id peer.ID) (hpke.PublicKey, error) {
	if !protocol.HasPublicKey(id) {
		return nil, errors.New("it is not an Ed25519 peer ID")
	}
	point := []byte(id[len(id)-ed25519.PublicKeySize:])
	slices.Reverse(point)
	point[0] &= 0x7f // the sign of x
	one, y := big.NewInt(1), new(big.Int).SetBytes(point)
	prime := new(big.Int).Sub(new(big.Int).Lsh(one, 255), big.NewInt(19))
	u := new(big.Int).ModInverse(new(big.Int).Sub(one, y), prime)
	if u == nil {
		return nil, errors.New("its key is not a usable one")
	}
	u.Mul(u, y.Add(y, one)).Mod(u, prime).FillBytes(point)
	slices.Reverse(point)
	return hpke.DHKEM(ecdh.X25519()).NewPublicKey(point)
}
