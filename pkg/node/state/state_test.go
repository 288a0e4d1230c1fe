package state_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func open(t *testing.T, root string, network byte, role state.Role) (*state.Dir, peer.ID) {
	t.Helper()
	d, err := state.Open(root, protocol.NetworkID{network}, role)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	id, err := peer.IDFromPrivateKey(d.Identity())
	if err != nil {
		t.Fatal(err)
	}
	return d, id
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestIdentityIsKeptAndNeverShared(t *testing.T) {
	root := t.TempDir()
	first, id := open(t, root, 1, state.RoleVPN)
	_, second := open(t, root, 1, state.RoleVPN)
	_, otherNetwork := open(t, root, 2, state.RoleVPN)
	_ = first.Close()
	_, command := open(t, root, 1, state.RoleClient)
	for name, other := range map[string]peer.ID{"second process": second, "other network": otherNetwork, "command": command} {
		if other == id {
			t.Errorf("the %s got the VPN's identity", name)
		}
	}
	if _, again := open(t, root, 1, state.RoleVPN); again != id {
		t.Errorf("after a restart the ID is %s, want %s", again, id)
	}

	slots, err := state.List(root)
	var names []string
	for _, slot := range slots {
		names = append(names, slot.Network[:2]+"/"+filepath.Base(slot.Folder))
	}
	if got, want := strings.Join(names, " "), "01/vpn-0 01/vpn-1 01/client-0 02/vpn-0"; err != nil || got != want {
		t.Errorf("slots %q, %v; want %q", got, err, want)
	}
	for path, want := range map[string]os.FileMode{first.Folder: 0o700, first.Path("identity.json"): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v; want mode %v", path, info, err, want)
		}
	}
}

// Format 1, with the seed 0, 1, ... 31. Every later release must open it.
const (
	storedID       = "12D3KooWA4Xop1JaT3MHxwYMkCepYsv4iPVopMXwCz5iHYdBfeSB"
	storedIdentity = `{"version":1,"data":{"id":"` + storedID + `","seed":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="}}`
)

func TestStoredIdentity(t *testing.T) {
	root := t.TempDir()
	d, _ := open(t, root, 1, state.RoleVPN)
	_ = d.Close()
	path := d.Path("identity.json")

	for content, want := range map[string]error{
		"":                  state.ErrDamaged,
		storedIdentity[:80]: state.ErrDamaged,
		strings.Replace(storedIdentity, "AAEC", "BAEC", 1):               state.ErrDamaged,
		strings.Replace(storedIdentity, `"version":1`, `"version":2`, 1): state.ErrVersion,
	} {
		write(t, path, content)
		if _, err := state.Open(root, protocol.NetworkID{1}, state.RoleVPN); !errors.Is(err, want) {
			t.Errorf("%q: %v, want %v", content, err, want)
		}
		if after, _ := os.ReadFile(path); string(after) != content {
			t.Errorf("%q was overwritten", content)
		}
	}

	write(t, path, storedIdentity)
	if _, id := open(t, root, 1, state.RoleVPN); id.String() != storedID {
		t.Errorf("ID %s, want %s", id, storedID)
	}
}

func TestResetKeepsABackupAndTheNamedFiles(t *testing.T) {
	root := t.TempDir()
	d, old := open(t, root, 1, state.RoleVPN)
	if err := errors.Join(state.Save(d, "peers", 1, "kept"), state.Save(d, "ledger", 1, "dropped")); err != nil {
		t.Fatal(err)
	}
	if _, err := state.Reset([]state.Slot{d.Slot}, time.Now()); !errors.Is(err, state.ErrInUse) {
		t.Fatalf("reset of a running node: %v", err)
	}
	_ = d.Close()
	resets, err := state.Reset([]state.Slot{d.Slot}, time.Now(), "peers", "absent")
	if err != nil {
		t.Fatal(err)
	}
	fresh, backup := resets[0].ID, resets[0].Backup

	d, id := open(t, root, 1, state.RoleVPN)
	if id != fresh || id == old {
		t.Errorf("ID %s after a reset from %s to %s", id, old, fresh)
	}
	for name, want := range map[string]string{"peers": "kept", "ledger": ""} {
		if got, _, err := state.Load[string](d, name, 1); got != want || err != nil {
			t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
		}
	}
	if saved, _ := os.ReadFile(filepath.Join(backup, "identity.json")); !strings.Contains(string(saved), old.String()) {
		t.Errorf("the backup holds %q", saved)
	}
}

func TestWhatAKilledSaveLeftIsRemoved(t *testing.T) {
	root := t.TempDir()
	d, id := open(t, root, 1, state.RoleVPN)
	litter := d.Path("port.json.123.tmp")
	write(t, litter, `{"vers`)
	_ = d.Close()
	_, again := open(t, root, 1, state.RoleVPN)
	if _, err := os.Stat(litter); !errors.Is(err, os.ErrNotExist) || again != id {
		t.Errorf("looking for it gave %v, and the identity went from %s to %s", err, id, again)
	}
}
