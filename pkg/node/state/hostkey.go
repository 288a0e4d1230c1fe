package state

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
)

// ReadIdentity returns the host key of a slot that another process may hold.
// It is for signing on that node's behalf, never for running a second one.
func (s Slot) ReadIdentity() (crypto.PrivKey, error) {
	stored, _, err := Load[storedIdentity](&Dir{Slot: s}, identityFile, identityVersion)
	if err != nil {
		return nil, err
	}
	key, _, err := keyFromSeed(stored.Seed)
	if err != nil {
		return nil, fmt.Errorf("%s is %w", s.Path(identityFile), err)
	}
	return key, nil
}
