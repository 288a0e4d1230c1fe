package bench

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

var (
	fileSizeFlag = flag.Int64("file-mb", 5000, "the size of the file in BenchmarkFile, which needs twice that in TMPDIR")
	ownNodesFlag = flag.Bool("file-own-nodes", true, "whether BenchmarkFile also measures commands that run nodes of their own")
)

// BenchmarkFile times file-receive from its start to its exit, with the file verified and on disk, in turns with one
// TCP stream through the same tunnel.
func BenchmarkFile(b *testing.B) {
	l := lab.New(b, lab.Large)
	l.Require("iperf3")
	lan := l.LAN()
	tunnel := &star{hub: l.Host("receiver", lan), spokes: []*lab.Host{l.Host("sender", lan)}}
	tunnel.startEdgeVPN(l, l.Binary())
	receiver, sender := tunnel.daemons[0], tunnel.daemons[1]

	dir, size := b.TempDir(), *fileSizeFlag*1e6
	source, small := writeRandom(b, dir, size), writeRandom(b, dir, size/50)
	results := new(samples)
	ways := []string{"through the daemons"}
	if *ownNodesFlag {
		ways = append(ways, "own nodes, no tunnel")
	}
	for i, way := range ways {
		command := func(h *lab.Host, args ...string) *lab.Daemon {
			d := h.Daemon(args...)
			d.Token = sender.Token
			if i > 0 {
				d.StateDir += "-own"
			}
			return d
		}
		senders := map[string]*lab.Daemon{}
		for _, path := range []string{small, source} {
			senders[path] = command(sender.Host, "file-send", filepath.Base(path), path).Launch()
			senders[path].WaitLog("offered to the network", 5*time.Minute)
		}
		for range *runsFlag {
			tcp := tunnel.startIperf(b, *secondsFlag)().gigabitsPerSecond()
			results.add("one TCP stream in the tunnel, Gbit/s", way, tcp)
			results.add("SHA-256 on one idle core, Gbit/s", way, hashRate())
			for _, path := range []string{small, source} {
				name := filepath.Base(path)
				took, peak := fetch(b, command(receiver.Host, "file-receive", name, path+".copy"))
				check(b, os.Remove(path+".copy"))
				_, senderPeak := senders[path].Memory()
				results.add("peak memory of file-receive for "+name+", MB", way, float64(peak)/1e6)
				results.add("peak memory of file-send for "+name+", MB", way, float64(senderPeak)/1e6)
				if path == source {
					rate := float64(size) * 8 / 1e9 / took.Seconds()
					results.add("the file, Gbit/s", way, rate)
					results.add("the file / the TCP stream", way, rate/tcp)
				}
			}
		}
		for _, d := range senders {
			d.Stop() // which frees the file's name for the next way
		}
	}
	lines := [][]string{append([]string{"Measure"}, results.columns...)}
	for _, row := range results.rows {
		line := []string{row}
		for _, way := range results.columns {
			line = append(line, summary(results.values[cell{row, way}]))
		}
		lines = append(lines, line)
	}
	fmt.Printf("\nMedian (range) of %d runs with a file of %d MB:\n\n%s\n", *runsFlag, *fileSizeFlag, markdown(lines...))
}

// hashRate is the most that a receiver could verify.
func hashRate() float64 {
	const rounds = 256
	data, start := make([]byte, 1<<20), time.Now()
	for range rounds {
		sha256.Sum256(data)
	}
	return float64(rounds*len(data)) * 8 / 1e9 / time.Since(start).Seconds()
}

// writeRandom makes a file that is named after its size, and is on disk before anything is timed.
func writeRandom(tb testing.TB, dir string, size int64) string {
	f, err := os.Create(filepath.Join(dir, fmt.Sprint(size/1e6, "MB")))
	check(tb, err)
	defer f.Close()
	_, err = io.CopyN(f, rand.NewChaCha8([32]byte{}), size)
	check(tb, err)
	check(tb, f.Sync())
	return f.Name()
}

// fetch runs file-receive, and returns how long it took and its peak memory in bytes.
func fetch(tb testing.TB, receive *lab.Daemon) (took time.Duration, peak int64) {
	start := time.Now()
	receive.Launch()
	for ; receive.Running(); time.Sleep(10 * time.Millisecond) {
		// The last reading before the process is gone counts.
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", receive.PID()))
		if _, line, found := strings.Cut(string(status), "VmHWM:"); found {
			_, _ = fmt.Sscan(line, &peak)
		}
	}
	took = time.Since(start)
	if code := receive.Wait(lab.Patience); code != 0 {
		tb.Fatalf("file-receive exited with %d", code)
	}
	return took, peak << 10
}
