package state

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/crypto"
)

const (
	// cachedKeyFile holds 08 01 12 40, the seed and the public key.
	cachedKeyFile = "privkey"
	cachedKeySize = 4 + ed25519.PrivateKeySize
)

// ErrKeyInUse means that another process is running with a cached key.
var ErrKeyInUse = errors.New("another edgevpn is running with the cached key")

// AdoptCachedKey gives the slot, for good, the identity that EdgeVPN 0.35 keeps
// in folder. If there is none it leaves the slot's own there, for 0.35 to find
// after a step back. No other process adopts the key until held is closed.
func (d *Dir) AdoptCachedKey(folder string) (held io.Closer, err error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, fmt.Errorf("%w: name a directory with --privkey-cache-dir", err)
	}
	path := filepath.Join(folder, cachedKeyFile)
	f, err := openCachedKey(path)
	if err != nil {
		return nil, fmt.Errorf("%w: name a directory of this user's with --privkey-cache-dir", err)
	}
	if err := d.adopt(f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// openCachedKey asks to write only if there is no key, so that one can be mounted read-only.
func openCachedKey(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		return os.Open(path)
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err == nil {
		err = f.Chmod(0o600)
	}
	return f, err
}

func (d *Dir) adopt(f *os.File) error {
	busy := tryLock(f)
	cached, err := io.ReadAll(io.LimitReader(f, cachedKeySize+1))
	if err != nil {
		return err
	}
	own, err := crypto.MarshalPrivateKey(d.identity)
	switch {
	case err != nil:
		return err
	case busy != nil && bytes.Equal(cached, own):
		return fmt.Errorf("another edgevpn is running with the key in %s, which is this node's too: give each its own --privkey-cache-dir", f.Name())
	case busy != nil:
		return ErrKeyInUse
	case len(cached) == 0:
		_, err := f.Write(own)
		return errors.Join(err, f.Sync())
	case bytes.Equal(cached, own):
		return nil
	}
	damaged := fmt.Errorf("%s is %w: restore it from a backup, or remove it to keep this node's own identity", f.Name(), ErrDamaged)
	if len(cached) != cachedKeySize {
		return damaged
	}
	seed := cached[4 : 4+ed25519.SeedSize]
	key, id, _ := keyFromSeed(seed) // the length is right
	if again, _ := crypto.MarshalPrivateKey(key); !bytes.Equal(again, cached) {
		return damaged
	}
	d.identity = key
	return Save(d, identityFile, identityVersion, storedIdentity{id, seed})
}

// CachedKeyIdle reports whether folder has a cached key that no process is running with.
func CachedKeyIdle(folder string) bool {
	f, err := os.Open(filepath.Join(folder, cachedKeyFile))
	if err != nil {
		return false
	}
	defer f.Close()
	return tryLock(f) == nil
}
