package vault

import (
	"bytes"
	"crypto/ed25519"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

func member(seed byte) (peer.ID, ed25519.PrivateKey) {
	key := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
	return protocol.PeerID(ed25519.PublicKey(key[ed25519.SeedSize:])), key
}

func TestOnlyItsReadersOpenASecret(t *testing.T) {
	secret := []byte("a secret of some length")
	var readers []peer.ID
	for seed := range byte(16) {
		id, _ := member(seed)
		readers = append(readers, id)
	}
	sealed, err := Seal(secret, "one", readers)
	if err != nil || bytes.Contains(sealed.Box, secret) {
		t.Fatal(sealed, err)
	}
	for seed := range byte(16) {
		_, key := member(seed)
		if opened, err := Open(sealed, "one", key); err != nil || !bytes.Equal(opened, secret) {
			t.Errorf("reader %d: %q, %v", seed, opened, err)
		}
		if _, err := Open(sealed, "another", key); err == nil {
			t.Error("it opened for another purpose")
		}
	}
	stranger, key := member(99)
	sealed.Keys[stranger.String()] = sealed.Keys[readers[0].String()]
	if _, err := Open(sealed, "one", key); err == nil {
		t.Error("a stranger opened it")
	}
}

func TestKeysThatWouldProtectNothingAreRefused(t *testing.T) {
	identity, lowOrder := make([]byte, ed25519.PublicKeySize), make([]byte, ed25519.PublicKeySize)
	identity[0] = 1
	for _, id := range []peer.ID{"no key", protocol.PeerID(identity), protocol.PeerID(lowOrder)} {
		if _, err := Seal([]byte("secret"), "", []peer.ID{id}); err == nil {
			t.Errorf("sealed to %s", id)
		}
	}
}
