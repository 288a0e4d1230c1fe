package unixsock_test

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/unixsock"
)

func TestSocketOfAnyLengthHasItsModeAndIsRemoved(t *testing.T) {
	for _, folder := range []string{"short", strings.Repeat("long", 50)} {
		path := filepath.Join(t.TempDir(), folder, "s.sock")
		if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		l, err := unixsock.Listen(t.Context(), path, 0o660)
		if err != nil {
			t.Fatal(err)
		}
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o660 {
			t.Errorf("stat: %v, %v; want mode 0660", info, err)
		}
		conn, err := unixsock.Dial(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(conn.Close(), l.Close()); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("after Close: %v", err)
		}
	}
}

func TestListenReplacesOnlyADeadSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	first, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := unixsock.Listen(t.Context(), path, 0o600); err == nil || !strings.Contains(err.Error(), "another process") {
		t.Errorf("over a live socket: %v", err)
	}

	first.SetUnlinkOnClose(false)
	first.Close()
	second, err := unixsock.Listen(t.Context(), path, 0o600)
	if err != nil {
		t.Fatalf("over a dead socket: %v", err)
	}
	second.Close()

	if err := os.WriteFile(path, []byte("notes"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := unixsock.Listen(t.Context(), path, 0o600); err == nil {
		t.Error("a plain file was replaced")
	}
	if kept, _ := os.ReadFile(path); string(kept) != "notes" {
		t.Errorf("the file now holds %q", kept)
	}
}
