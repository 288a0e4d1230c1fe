package state

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/vectors"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// cacheAndSlot returns a folder whose cached key is text, and a slot under root.
func cacheAndSlot(t *testing.T, root string, text []byte) (string, *Dir) {
	t.Helper()
	folder := t.TempDir()
	d, err := Open(root, protocol.NetworkID{}, RoleVPN)
	if err = errors.Join(err, os.WriteFile(filepath.Join(folder, cachedKeyFile), text, 0o644)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return folder, d
}

func TestACachedKeyIsAdoptedForGoodByOneProcess(t *testing.T) {
	const recorded = "12D3KooWA4Xop1JaT3MHxwYMkCepYsv4iPVopMXwCz5iHYdBfeSB"
	root := t.TempDir()
	folder, d := cacheAndSlot(t, root, vectors.KeyFile(t))
	held, err := d.AdoptCachedKey(folder)
	if err != nil {
		t.Fatal(err)
	}
	_, second := cacheAndSlot(t, root, nil)
	if _, err := second.AdoptCachedKey(folder); !errors.Is(err, ErrKeyInUse) || second.Identity().Equals(d.Identity()) {
		t.Errorf("a second process: %v", err)
	}
	if err := errors.Join(held.Close(), d.Close()); err != nil {
		t.Fatal(err)
	}
	_, next := cacheAndSlot(t, root, nil)
	for _, run := range []*Dir{d, next} {
		if id, _ := peer.IDFromPrivateKey(run.Identity()); id.String() != recorded {
			t.Errorf("the identity is %s, want %s", id, recorded)
		}
	}
}

func TestAnEmptyCacheGetsOurKey(t *testing.T) {
	folder, d := cacheAndSlot(t, t.TempDir(), nil)
	held, err := d.AdoptCachedKey(folder)
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	path := filepath.Join(folder, cachedKeyFile)
	text, _ := os.ReadFile(path)
	if key, err := crypto.UnmarshalPrivateKey(text); err != nil || !key.Equals(d.Identity()) || !bytes.HasPrefix(text, []byte{8, 1, 0x12, 0x40}) {
		t.Errorf("the cache holds another key: %v", err)
	}
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 {
		t.Errorf("its mode is %v", info.Mode())
	}
}

func TestADamagedCacheChangesNothing(t *testing.T) {
	good := vectors.KeyFile(t)
	flipped := slices.Clone(good)
	flipped[10]++
	for name, text := range map[string][]byte{"cut short": good[:40], "too long": append(slices.Clone(good), '\n'), "a wrong bit": flipped} {
		folder, d := cacheAndSlot(t, t.TempDir(), text)
		before := d.Identity()
		_, err := d.AdoptCachedKey(folder)
		after, _ := os.ReadFile(filepath.Join(folder, cachedKeyFile))
		if !errors.Is(err, ErrDamaged) || !d.Identity().Equals(before) || !bytes.Equal(after, text) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
