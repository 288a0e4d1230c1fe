//go:build soak

// Package flood tests a node's limits: one member loads it as fast as it can,
// and another must still be served.
package flood

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

var (
	length    = flag.Duration("length", 30*time.Second, "how long each flood lasts")
	memoryCap = flag.Int64("cap-mb", 1024, "the memory at which the node counts as killed")
)

const (
	// memberCommand, as the first argument, makes the test binary the flooding member.
	memberCommand = "flood"
	// longestDelay is how long a write or a small copy may take and still count as getting through.
	longestDelay = 10 * time.Second
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == memberCommand {
		fmt.Println(runMember(os.Args[2], os.Args[3:]))
		os.Exit(1)
	}
	lab.Main(m)
}

func TestFlood(t *testing.T) {
	for _, l := range loads() {
		t.Run(l.name, func(t *testing.T) { flood(t, l) })
	}
	t.Run("together", func(t *testing.T) { flood(t, loads()...) })
}

func flood(t *testing.T, loads ...load) {
	l := lab.New(t, lab.Large)
	target := l.Host("target", l.Internet()).Daemon("--address=10.1.0.1/24")
	target.StateDir = t.TempDir() // on a real disk, where storing takes time
	target.Start()
	other := l.Host("other", l.Internet()).Start("--address=10.1.0.2/24", target.Bootstrap())
	l.WaitSettled(lab.Patience, target, other)
	other.Host.WaitPing(target.IPv4(), lab.Patience)
	to, before := target.IPv4(), target.Status().Counters

	peak := capMemory(t, target)
	member := startMember(t, l, target, loads)
	pings := other.Host.StartPing(to, 20*time.Millisecond)
	var slowestCopy, slowestWrite time.Duration
	pace := time.NewTicker(250 * time.Millisecond)
	defer pace.Stop()
	for round := 0; member.Uptime() < *length; round++ {
		began := time.Now()
		other.Host.Copy(target.Host, to, 1<<20)
		slowestCopy = max(slowestCopy, time.Since(began))
		slowestWrite = max(slowestWrite, write(t, l, other, target, round), write(t, l, target, other, round))
		<-pace.C
	}
	stats, after := pings.Stop(), target.Status().Counters

	t.Logf("peak memory %d MB; slowest write %v, copy of 1 MiB %v; %d of %d pings answered; log of %d kB", peak()>>20,
		slowestWrite.Round(time.Millisecond), slowestCopy.Round(time.Millisecond), stats.Received, stats.Sent, len(target.Log())>>10)
	if max(slowestCopy, slowestWrite) > longestDelay {
		t.Errorf("the other member had to wait for more than %v", longestDelay)
	}
	if !member.Running() {
		t.Error("the flooding member has ended")
	}
	for _, load := range loads {
		count := after[load.counter] - before[load.counter]
		if t.Logf("%s: %d %s", load.name, count, load.counter); count == 0 {
			t.Errorf("no %s have arrived: %v", load.name, after)
		}
	}
}

func startMember(t *testing.T, l *lab.Lab, target *lab.Daemon, loads []load) *lab.Process {
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	addrs := target.Listen()
	args := []string{memberCommand, addrs[slices.IndexFunc(addrs, func(addr string) bool { return strings.Contains(addr, "/quic-v1/") })]}
	for _, load := range loads {
		args = append(args, load.name)
	}
	host := l.Host("member", l.Internet())
	host.Env = append(host.Env, "EDGEVPNTOKEN="+l.Token())
	return host.Spawn(program, args...)
}

// write returns the time from asking one node for a write until the other has it.
func write(t *testing.T, l *lab.Lab, from, to *lab.Daemon, round int) time.Duration {
	began, path, value := time.Now(), "/api/ledger/notes/"+from.Host.Name, fmt.Sprintf("round %d.", round)
	if _, err := from.Request(http.MethodPut, path, strconv.Quote(value)); err != nil {
		t.Fatalf("a write on %s: %v", from.Host.Name, err)
	}
	l.Wait("a write to reach "+to.Host.Name, lab.Patience, func() bool {
		got, _ := to.Request(http.MethodGet, path, "") // absent at first
		return strings.Contains(got, value)
	})
	return time.Since(began)
}

// capMemory kills the daemon if it passes the cap, as a control group would, which
// not every machine lets a test make. The mapped store does not count: the kernel
// can drop those pages. The function that it returns reads the peak.
func capMemory(t *testing.T, d *lab.Daemon) (peak func() int64) {
	var highest atomic.Int64
	var watcher sync.WaitGroup
	t.Cleanup(watcher.Wait)
	watcher.Go(func() {
		for poll := time.Tick(10 * time.Millisecond); t.Context().Err() == nil && d.Running(); <-poll {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID())) // it may have just ended
			_, line, _ := strings.Cut(string(status), "RssAnon:")
			var kB int64
			if _, err := fmt.Sscan(line, &kB); err != nil {
				t.Errorf("cannot read the node's memory: %v", err)
				return
			}
			if highest.Store(max(highest.Load(), kB<<10)); kB>>10 > *memoryCap {
				t.Errorf("the node is killed at %d MB, after %v", kB>>10, d.Uptime().Round(time.Second))
				d.Kill()
			}
		}
	})
	return highest.Load
}
