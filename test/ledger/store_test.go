package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

const storeFile = "ledger.db"

// writeUntilKilled has several clients write at once, kills the daemon under
// them, and returns the keys that it had acknowledged.
func writeUntilKilled(l *lab.Lab, d *lab.Daemon, round int) (acknowledged []string) {
	var (
		clients sync.WaitGroup
		next    atomic.Int64
		mu      sync.Mutex // guards acknowledged
	)
	for range 4 {
		clients.Go(func() {
			for {
				key := fmt.Sprint(round, "-", next.Add(1))
				if put(d, key, key) != nil {
					return
				}
				mu.Lock()
				acknowledged = append(acknowledged, key)
				mu.Unlock()
			}
		})
	}
	l.Wait("some writes", lab.Patience, func() bool { return next.Load() > int64(10+7*round) })
	d.Kill()
	clients.Wait()
	return acknowledged
}

func TestKillLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	writer, peer := member(l, lan, 1), member(l, lan, 2)
	settle(l, writer, peer)

	var acknowledged []string
	for round := range 4 {
		acknowledged = append(acknowledged, writeUntilKilled(l, writer, round)...)
		// Cut off, so that it has only what its own disk kept.
		reconnect := writer.Host.Link().Drop("")
		kept := readNotes(t, writer.Start())
		for _, key := range acknowledged {
			if kept[key] != key {
				t.Fatalf("after kill %d, %s is %q", round+1, key, kept[key])
			}
		}
		reconnect()
	}
	writer.CLI("ledger", "verify")
	if got := writer.Status().Warning("store-damaged"); got != "" {
		t.Errorf("a kill damaged the store: %s", got)
	}
	// What it had stored but not yet sent goes out after all.
	waitNotes(t, l, readNotes(t, writer), peer)
}

func TestDamagedStoreIsSetAsideAndRefilled(t *testing.T) {
	t.Parallel()
	const header = 2 * 4096 // bbolt's two root pages
	for name, damage := range map[string]func([]byte) []byte{
		"overwritten": func(store []byte) []byte { return bytes.Repeat([]byte("junk"), len(store)/4) },
		"empty":       func([]byte) []byte { return nil },
		"cut short":   func(store []byte) []byte { return store[:header+100] },
		"wiped within": func(store []byte) []byte {
			return append(store[:header], bytes.Repeat([]byte{0xa5}, len(store)-header)...)
		},
		"one value changed": func(store []byte) []byte { return bytes.ReplaceAll(store, []byte("value 7"), []byte("value X")) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			lan := l.LAN()
			d, peer := member(l, lan, 1), member(l, lan, 2)
			settle(l, d, peer)
			id, want := d.ID(), map[string]string{}
			for i := range 20 {
				key := fmt.Sprint("key", i)
				want[key] = fmt.Sprint("value ", i)
				check(t, put(d, key, want[key]))
			}
			waitNotes(t, l, want, peer)
			d.Stop()

			stores := d.StateFiles(storeFile)
			if len(stores) != 1 {
				t.Fatalf("the stores are %v", stores)
			}
			store, err := os.ReadFile(stores[0])
			check(t, err)
			check(t, os.WriteFile(stores[0], damage(store), 0o600))

			if d.Start(); d.ID() != id {
				t.Errorf("it was %s and is now %s", id, d.ID())
			}
			warning := d.WaitWarning("store-damaged", lab.Patience)
			if aside := d.StateFiles(storeFile + "?*"); len(aside) != 1 || !strings.Contains(warning, filepath.Base(aside[0])) {
				t.Errorf("%v was set aside, and status says: %s", aside, warning)
			}
			// A write that reused a sequence number would be taken for one already seen.
			want["after"] = "the damage"
			check(t, put(d, "after", want["after"]))
			waitNotes(t, l, want, d, peer)
			l.WaitSettled(lab.Patience, d, peer)
			d.CLI("ledger", "verify")
		})
	}
}

func TestFullDiskRefusesWritesAndRecovers(t *testing.T) {
	t.Parallel()
	const diskSize = 8 << 20
	l := lab.New(t)
	lan := l.LAN()
	d, peer := member(l, lan, 1), member(l, lan, 2)
	d.StateDir = d.Host.SmallDisk(diskSize)
	settle(l, d, peer)

	filler := filepath.Join(d.StateDir, "filler")
	if err := os.WriteFile(filler, make([]byte, diskSize), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	if got := refused(t, d, "health"); !strings.Contains(got, "no space") {
		t.Errorf("before any write has failed, health says: %s", got)
	}
	d.CLI("health", "--live")
	// The store may have room left inside it for a few.
	value, want := strings.Repeat("v", 16<<10), map[string]string{}
	for key := "0"; put(d, key, value) == nil; key = fmt.Sprint(len(want)) {
		if want[key] = value; len(want)*len(value) > diskSize {
			t.Fatal("it has acknowledged more than the disk holds")
		}
	}
	if got := refused(t, d, "ledger", "put", notes, "refused", value); !strings.Contains(got, "space") {
		t.Errorf("the error does not name the cause: %s", got)
	}
	waitNotes(t, l, want, d, peer)

	want["theirs"] = value
	check(t, put(peer, "theirs", value))
	peer.Host.WaitPing(d.IPv4(), lab.Patience)

	check(t, os.Remove(filler))
	want["later"] = value
	check(t, put(d, "later", value))
	d.CLI("health")
	waitNotes(t, l, want, d, peer)

	peer.Stop()
	d.Kill()
	waitNotes(t, l, want, d.Start())
}
