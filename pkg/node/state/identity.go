package state

import (
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	identityFile    = "identity.json"
	identityVersion = 1
)

// storedIdentity holds the ID beside the seed it comes from, so that damage to
// either is noticed rather than turning the node into somebody else.
type storedIdentity struct {
	ID   peer.ID `json:"id"`
	Seed []byte  `json:"seed"`
}

// loadIdentity returns d's host key, making one on first use.
func loadIdentity(d *Dir) (crypto.PrivKey, error) {
	stored, found, err := Load[storedIdentity](d, identityFile, identityVersion)
	if err == nil && !found {
		return newIdentity(d)
	}
	if err == nil {
		if key, id, err := keyFromSeed(stored.Seed); err == nil && id == stored.ID {
			return key, nil
		}
	} else if !errors.Is(err, ErrDamaged) {
		return nil, err
	}
	return nil, fmt.Errorf("%s is %w: restore it from a backup, or run `edgevpn identity reset` to join as a new member",
		d.Path(identityFile), ErrDamaged)
}

func newIdentity(d *Dir) (crypto.PrivKey, error) {
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // never fails
	key, id, err := keyFromSeed(seed)
	if err != nil {
		return nil, err
	}
	if err := Save(d, identityFile, identityVersion, storedIdentity{id, seed}); err != nil {
		return nil, fmt.Errorf("cannot store the node's identity (%w): free some space, or choose a writable directory with --state-dir", err)
	}
	// The folders above may be as new as the identity. One that we may not read is not.
	network := filepath.Dir(d.Folder)
	_, _ = syncFolder(network), syncFolder(filepath.Dir(network))
	return key, nil
}

func keyFromSeed(seed []byte) (crypto.PrivKey, peer.ID, error) {
	if len(seed) != ed25519.SeedSize {
		return nil, "", ErrDamaged
	}
	key, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed))
	if err != nil {
		return nil, "", err
	}
	id, err := peer.IDFromPrivateKey(key)
	return key, id, err
}
