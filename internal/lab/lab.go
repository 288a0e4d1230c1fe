// Package lab builds small networks out of Linux namespaces and runs the
// edgevpn binary in them, for tests and benchmarks.
//
// A test package opts in through TestMain, and each test builds what it needs:
//
//	func TestMain(m *testing.M) { lab.Main(m) }
//
//	func TestPing(t *testing.T) {
//		l := lab.New(t)
//		lan := l.LAN()
//		a := l.Host("a", lan).Start("--address", "10.1.0.1/24")
//		b := l.Host("b", lan).Start("--address", "10.1.0.2/24")
//		a.Host.WaitPing(b.IPv4(), 2*time.Second)
//	}
//
// Methods that return no error fail the test instead, so they belong on the
// test's own goroutine. Labs are independent, and any number can run at once.
package lab

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience is the deadline for a step that has no stated time limit of its
// own. It only decides how soon a broken test gives up.
const Patience = 30 * time.Second

// Lab is one test's hosts and networks. All of it is removed when the test ends.
type Lab struct {
	t     testing.TB
	ctx   context.Context // ends with the test, and with it every process
	dir   string
	large bool

	mu       sync.Mutex // guards the fields below
	serial   int
	lans     int
	token    string
	internet *Net
	daemons  []*Daemon
}

// Option changes how a Lab runs its daemons.
type Option func(*Lab)

// Large runs the plain binary even under go test -race. It is for tests with
// so many nodes or bytes that the race detector would starve them.
func Large(l *Lab) { l.large = true }

// New returns an empty lab. Where the machine cannot hold one, it skips the
// test with the reason, or fails it if the variable CI is "true".
func New(t testing.TB, opts ...Option) *Lab {
	t.Helper()
	if reason := os.Getenv(envUnavailable); reason != "" {
		skip(t, reason)
	}
	if os.Getenv(envModuleRoot) == "" {
		t.Fatal("lab: this package needs func TestMain(m *testing.M) { lab.Main(m) }")
	}
	l := &Lab{t: t, ctx: t.Context()}
	for _, opt := range opts {
		opt(l)
	}
	l.Require("nsenter", "ip", "nft")
	l.must("read the sources", dependOnSources(os.Getenv(envModuleRoot)))

	var err error
	l.dir, err = os.MkdirTemp(scratchDir, "") //nolint:usetesting // this one goes even if the test is killed
	l.must("make a directory", err)
	t.Cleanup(l.close)
	l.must("open the directory to other users", os.Chmod(l.dir, 0o755))
	return l
}

func skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("lab: %s (a skip is a failure when CI=true)", reason)
	}
	t.Skipf("lab: %s", reason)
}

// dependOnSources lists the directories that the binary is built from. That
// is how go test learns that a cached result is stale once they change.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
}

// Require skips the test, as New does, unless the programs are installed.
func (l *Lab) Require(programs ...string) {
	l.t.Helper()
	for _, program := range programs {
		if !installed(program) {
			skip(l.t, program+" is not installed; make test installs it")
		}
	}
}

// SharedDir returns a directory that outlasts the test, for a program that a package's tests share.
func (l *Lab) SharedDir(name string) string {
	l.t.Helper()
	dir := filepath.Join(scratchDir, "shared", name)
	l.must("make a directory", os.MkdirAll(dir, 0o755))
	return dir
}

// RequireUsers skips the test, as New does, unless it can run commands as other users than root.
func (l *Lab) RequireUsers() {
	l.t.Helper()
	if os.Chown(l.dir, 1, -1) != nil {
		skip(l.t, "a user namespace has only one user; run the tests as root")
	}
	l.must("take the directory back", os.Chown(l.dir, 0, -1))
}

// Wait polls until done returns true, and returns how long that took. It
// fails the test, naming what, if the time runs out first.
func (l *Lab) Wait(what string, within time.Duration, done func() bool) time.Duration {
	l.t.Helper()
	took, ok := poll(within, done)
	if !ok {
		l.t.Fatalf("waited %v for %s", within, what)
	}
	return took
}

// Always polls for the whole period, and fails the test as soon as holds
// returns false.
func (l *Lab) Always(what string, period time.Duration, holds func() bool) {
	l.t.Helper()
	if after, broke := poll(period, func() bool { return !holds() }); broke {
		l.t.Fatalf("after %v it is no longer true that %s", after.Round(time.Millisecond), what)
	}
}

// poll asks quickly at first and then more slowly, so that short waits are
// measured closely and long ones leave the processor to the daemons.
func poll(within time.Duration, done func() bool) (time.Duration, bool) {
	start := time.Now()
	for {
		if done() {
			return time.Since(start), true
		}
		elapsed := time.Since(start)
		if elapsed >= within {
			return elapsed, false
		}
		time.Sleep(min(2*time.Millisecond+elapsed/8, 100*time.Millisecond, within-elapsed))
	}
}

func (l *Lab) must(what string, err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatalf("lab: %s: %v", what, err)
	}
}

// next returns a number that this lab has not used, for naming things.
func (l *Lab) next() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serial++
	return l.serial
}

// close runs after every other cleanup of the lab, so no process is left.
func (l *Lab) close() {
	reports, _ := filepath.Glob(filepath.Join(l.dir, "*", raceLogName+".*")) // the pattern is well formed
	for _, path := range reports {
		report, err := os.ReadFile(path)
		if err != nil {
			l.t.Errorf("lab: %v", err)
		}
		l.t.Errorf("data race on host %s:\n%s", filepath.Base(filepath.Dir(path)), report)
	}
	if l.t.Failed() {
		l.dumpLogs()
	}
	if err := os.RemoveAll(l.dir); err != nil {
		l.t.Errorf("lab: %v", err)
	}
}

// dumpLogs shares a fixed number of lines among the daemons, so that a large
// test's failure stays readable.
func (l *Lab) dumpLogs() {
	const totalLines, fewestLines = 400, 8
	for _, d := range l.daemons {
		lines := slices.Collect(strings.Lines(d.Log()))
		lines = lines[max(0, len(lines)-max(totalLines/len(l.daemons), fewestLines)):]
		l.t.Logf("log of %s (%s):\n%s", d.Host.Name, strings.Join(d.Args, " "), strings.Join(lines, ""))
	}
}
