package tun

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/platform"
)

// scriptedDriver overwrites the headroom, as that of macOS does. It reads nothing for a nil packet.
type scriptedDriver struct{ toRead, written [][]byte }

func (d *scriptedDriver) Read(packets [][]byte, sizes []int, offset int) (int, error) {
	if len(d.toRead) == 0 {
		return 0, os.ErrClosed
	}
	next := d.toRead[0]
	d.toRead = d.toRead[1:]
	copy(packets[0][offset-4:], "head")
	sizes[0] = copy(packets[0][offset:], next)
	return min(len(next), 1), nil
}

func (d *scriptedDriver) Write(packets [][]byte, offset int) (int, error) {
	copy(packets[0][offset-4:], "head")
	d.written = append(d.written, bytes.Clone(packets[0][offset:]))
	return 1, nil
}

func (*scriptedDriver) Close() error { return nil }

func TestAnAdapterMovesWholePacketsAndReturnsTheHostsOwn(t *testing.T) {
	between := func(from, to byte) []byte {
		return []byte{0x45, 0, 0, 20, 0, 0, 0, 0, 64, 1, 0, 0, 10, 1, 0, from, 10, 1, 0, to}
	}
	d := &scriptedDriver{toRead: [][]byte{nil, between(1, 1), between(1, 2)}}
	a, got := newAdapter(d), make([]byte, maxPacket)
	if n, err := a.Read(got); err != nil || !bytes.Equal(got[:n], between(1, 2)) {
		t.Errorf("read %v (%v)", got[:n], err)
	}
	if _, err := a.Write(between(2, 1)); err != nil || !bytes.Equal(bytes.Join(d.written, nil), append(between(1, 1), between(2, 1)...)) {
		t.Errorf("the host got %v (%v)", d.written, err)
	}
	if _, err := a.Read(got); !errors.Is(err, os.ErrClosed) {
		t.Errorf("after the end: %v", err)
	}
}

func TestAnAdapterThatCannotBeMadeNamesTheFix(t *testing.T) {
	check := func(system platform.System, c platform.LinkConfig, root bool) error {
		return checkAdapter(system, Config{LinkConfig: c}, root, func(name string) bool { return name == "edgevpn0" || name == "utun3" })
	}
	usual := platform.LinkConfig{Name: "edgevpn0"}
	if err := check(platform.MacOS, usual, true); err != nil {
		t.Errorf("macOS, which picks a name: %v", err)
	}
	for want, err := range map[string]error{
		"use sudo":                check(platform.MacOS, usual, false),
		"Run as administrator":    check(platform.Windows, usual, false),
		"edgevpn0 already exists": check(platform.Windows, usual, true),
		"utun3 already exists":    check(platform.MacOS, platform.LinkConfig{Name: "utun3"}, true),
		"not available on macOS":  check(platform.MacOS, platform.LinkConfig{Unmanaged: true}, true),
		`bin\arm64\wintun.dll`:    explainWintun(os.ErrNotExist, `C:\vpn`, "arm64"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
