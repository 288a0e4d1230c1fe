package managed

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestAMemberStartsOnAFullDisk(t *testing.T) {
	const diskSize = 4 << 20
	w := newWorld(t)
	node := w.daemon("node", w.invite())
	node.StateDir = node.Host.SmallDisk(diskSize)
	w.join(node)
	address := node.IPv4()
	node.Stop()
	filler := filepath.Join(node.StateDir, "filler")
	if err := os.WriteFile(filler, make([]byte, diskSize), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}

	node.Start()
	w.admin.Host.WaitPing(address, lab.Patience)
	wantFailure(t, node.Try("health"), "no space")
	w.apply(w.admin, "# no disk is needed to obey it\nrules: []\n", node)
	node.WaitWarning("roster-unsaved", lab.Patience)

	if err := os.Remove(filler); err != nil {
		t.Fatal(err)
	}
	w.Wait("the member to be ready", lab.Patience, func() bool { return node.Try("health").OK() })
}

func TestANodeGoesOnWithoutTheFilesThatItCanSpare(t *testing.T) {
	w := newWorld(t)
	w.apply(w.admin, "grants:\n  zones:\n    corp.example: [\"*\"]\n")
	w.admin.CLI("zone", "create", "corp.example")
	w.admin.CLI("zone", "record", "add", "corp.example", "www", "A", "192.0.2.1")
	id, address, slot := w.admin.ID(), w.admin.IPv4(), filepath.Dir(w.admin.StateFiles("roster.json")[0])
	w.admin.Stop()
	named := []string{"../admin.key", "../founding.json", "peers.json", "port.json", "address.json", "names.json", "zones.json", "zone-archives.json"}
	for _, name := range append([]string{"token.json"}, named...) {
		if err := os.WriteFile(filepath.Join(slot, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}

	if w.admin.Start(); w.admin.ID() != id || w.admin.IPv4() != address {
		t.Errorf("it is now %s at %s", w.admin.ID(), w.admin.IPv4())
	}
	for _, name := range named {
		wantText(t, w.admin.Log(), filepath.Base(name)+" is damaged")
	}
	wantText(t, w.admin.CLI("zone", "export", "corp.example"), "192.0.2.1")
	w.join(w.daemon("node", w.invite()))
}
