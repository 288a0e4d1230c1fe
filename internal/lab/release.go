package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Release is the commit of the released version. Given to Main, it has that version built from the clone's history.
const Release = "695ab04"

const releasedProduct = product + "-" + Release

// Released returns the path of the released version, for a Daemon's Binary.
func (l *Lab) Released() string {
	l.t.Helper()
	path := l.program(releasedProduct)
	if _, err := os.Stat(path); err != nil {
		skip(l.t, "this copy lacks the commit "+Release+"; use a clone with its whole history (git fetch --unshallow)")
	}
	return path
}

// buildRelease builds it into dir, once, if the clone at root has the commit.
func buildRelease(root, dir string) error {
	ctx, binary := context.Background(), filepath.Join(dir, releasedProduct)
	if _, err := os.Stat(binary); err == nil || exec.CommandContext(ctx, "git", "-C", root, "cat-file", "-e", Release).Run() != nil {
		return nil
	}
	// The same path for every clone lets Go's cache serve them all.
	sources := filepath.Join(filepath.Dir(dir), Release)
	const script = `mkdir -p "$1" && git archive "$2" | tar -x -C "$1" && go build -C "$1" -buildvcs=false -ldflags=-w -o "$3" ./cmd/edgevpn`
	cmd := exec.CommandContext(ctx, "flock", sources+".lock", "sh", "-c", script, "sh", sources, Release, binary)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%.4000s", Release, err, out)
	}
	return nil
}
