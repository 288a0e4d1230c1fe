package services

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// kept returns how many bytes the hidden partial files in dir hold.
func kept(dir string) (bytes int64) {
	parts, _ := filepath.Glob(filepath.Join(dir, ".*.part"))
	for _, part := range parts {
		if info, err := os.Stat(part); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

func TestATransferResumesAfterEitherEndDies(t *testing.T) {
	t.Parallel()
	const size, step = 48 << 20, 8 << 20
	l := lab.New(t, lab.Large)
	a, b := pair(l)
	b.Host.Link().Shape(100e6)
	content := random(size)
	a.Host.WriteFile("source", content)
	b.Host.WriteFile("copy", "precious")
	send := launch(a.Host, "fs", "--name", "big", "--path", "source")
	l.WaitSettled(lab.Patience, a, b)
	if entry := b.CLI("ledger", "get", "files", "big"); !strings.Contains(entry, fmt.Sprintf("%x", sha256.Sum256([]byte(content)))) {
		t.Errorf("the entry has no SHA-256 of the file: %s", entry)
	}

	receive := b.Host.Daemon("fr", "big", "copy")
	progress := func() {
		t.Helper()
		want := kept(b.Host.Dir) + step
		receive.Launch()
		l.Wait("part of the file", lab.Patience, func() bool { return kept(b.Host.Dir) >= want })
	}
	progress()
	receive.Kill()
	wantFile(t, b.Host, "copy", "precious")

	progress()
	receive.Signal(syscall.SIGINT)
	if code := receive.Wait(lab.Patience); code != 1 || !strings.Contains(receive.Log(), "run the command again to resume") {
		t.Errorf("an interrupted transfer exited with %d", code)
	}
	wantFile(t, b.Host, "copy", "precious")

	missing, before := size-kept(b.Host.Dir), b.Host.Traffic("edgevpn0")
	progress()
	send.Kill()
	send.Launch()
	if code := receive.Wait(lab.Patience); code != 0 {
		t.Fatalf("the transfer ended with %d after its sender came back", code)
	}
	wantFile(t, b.Host, "copy", content)
	if moved := int64(b.Host.Traffic("edgevpn0").Since(before).Bytes()); moved < missing || moved > missing+step {
		t.Errorf("%d bytes crossed the tunnel for the last %d", moved, missing)
	}
	if kept(b.Host.Dir) != 0 {
		t.Error("the partial file is still there")
	}
}

func TestAFailedTransferLeavesNoTarget(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	a, b := pair(l)
	a.Host.WriteFile("source", random(32<<20))
	wantFailure(t, a.Try("file-send", "big", "absent"), "no such file")
	wantFailure(t, b.Try("file-receive", "--wait", "0s", "big", "copy"), `no member offers file "big"`)
	send := launch(a.Host, "file-send", "big", "source")
	l.WaitSettled(lab.Patience, a, b)

	disk := b.Host.SmallDisk(1 << 20)
	wantFailure(t, b.Try("file-receive", "big", disk), "make room")
	if left, err := os.ReadDir(disk); err != nil || len(left) != 0 {
		t.Errorf("the full disk holds %v, %v", left, err)
	}

	b.Host.Link().Shape(20e6)
	receive := b.Host.Daemon("file-receive", "--wait", "1s", "big", "copy").Launch()
	l.Wait("part of the file", lab.Patience, func() bool { return kept(b.Host.Dir) > 0 })
	send.Kill()
	if code := receive.Wait(lab.Patience); code != 1 {
		t.Errorf("a transfer without a sender exited with %d", code)
	}
	if _, err := os.Stat(filepath.Join(b.Host.Dir, "copy")); !os.IsNotExist(err) {
		t.Errorf("the target exists: %v", err)
	}
}

func TestAFirewallOnTheTunnelOnlySlowsATransferAndATerminalShowsIt(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	l.Require("script")
	a, b := pair(l)
	content := random(5_000_000)
	a.Host.WriteFile("source", content)
	launch(a.Host, "file-send", "f", "source")
	bar := regexp.MustCompile(`\[=+\] 100%  5\.0 MB of 5\.0 MB`)

	if r := b.Try("file-receive", "f", "piped"); !r.OK() || r.Stdout != "" || strings.ContainsAny(r.Stderr, "\r\x1b") {
		t.Errorf("without a terminal: %q", r)
	}
	wantFile(t, b.Host, "piped", content)

	a.Host.Firewall("input", "iifname edgevpn0 meta l4proto tcp drop")
	shown := b.Host.Run("script", "--quiet", "--return", "--command", l.Binary()+" file-receive f copy", "/dev/null")
	if !bar.MatchString(shown) || !strings.Contains(shown, "taking the slower stream") {
		t.Errorf("the terminal showed %q", shown)
	}
	wantFile(t, b.Host, "copy", content)
}
