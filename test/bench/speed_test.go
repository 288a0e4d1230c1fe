package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mudler/edgevpn/internal/lab"
)

// trial is one run of one load over one contender.
type trial struct {
	*star
	tb      testing.TB
	seconds int
	results *samples
}

func (t trial) record(row string, value float64) { t.results.add(row, t.name, value) }

func (t trial) iperf(args ...string) delivered { return t.startIperf(t.tb, t.seconds, args...)() }

// pings sends as many echoes as fill the trial's time.
func (t trial) pings(interval time.Duration) []float64 {
	return t.ping(t.tb, int(time.Duration(t.seconds)*time.Second/interval), interval)
}

type load struct {
	name string
	run  func(trial)
}

func loads() []load {
	return []load{
		{"tcp", oneStream},
		{"tcp8", func(t trial) { t.record("eight TCP streams, Gbit/s", t.iperf("--parallel", "8").gigabitsPerSecond()) }},
		{"bidir", func(t trial) { t.record("both directions at once, Gbit/s", t.iperf("--bidir").gigabitsPerSecond()) }},
		{"udp", smallPackets},
		{"ping", func(t trial) { t.record("idle ping, ms", median(t.pings(10*time.Millisecond))) }},
		{"loaded", pingUnderLoad},
	}
}

func loadNames() string {
	var names []string
	for _, l := range loads() {
		names = append(names, l.name)
	}
	return strings.Join(names, ",")
}

func chooseLoads(tb testing.TB, names string) (chosen []load) {
	all := loads()
	if names == "" {
		return all
	}
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(all, func(l load) bool { return l.name == name })
		if i < 0 {
			tb.Fatalf("-rows: %q is not one of %s", name, loadNames())
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

const oneStreamRow = "one TCP stream, Gbit/s"

func oneStream(t trial) {
	tunnelBefore, machineBefore := t.cpu(), machineCPU(t.tb)
	got := t.iperf()
	gigabytes := got.Bytes / 1e9
	t.record(oneStreamRow, got.gigabitsPerSecond())
	if len(t.processes) > 0 {
		t.record("CPU s/GB, the tunnel's two ends", (t.cpu()-tunnelBefore).Seconds()/gigabytes)
	}
	t.record("CPU s/GB, the whole machine", (machineCPU(t.tb)-machineBefore).Seconds()/gigabytes)
}

func smallPackets(t trial) {
	const payload = 64
	got := t.iperf("--udp", "--bitrate", "0", "--length", strconv.Itoa(payload))
	t.record("64-byte UDP packets delivered, thousands/s", got.Bytes/payload/got.Seconds/1e3)
}

func pingUnderLoad(t trial) {
	wait := t.startIperf(t.tb, t.seconds+1) // it must outlast the pings
	t.record("p99 ping beside a TCP stream, ms", percentile(t.pings(2*time.Millisecond), 99))
	wait()
}

// BenchmarkSpeed compares the tunnel between two hosts with its baselines.
func BenchmarkSpeed(b *testing.B) {
	results := measureSpeed(b, chooseLoads(b, *rowsFlag), *runsFlag, *secondsFlag)
	fmt.Printf("\nMedian (range) of %d runs of %d s, at an MTU of %d:\n\n%s\n", *runsFlag, *secondsFlag, mtu, results.table())
	if rates := results.values[cell{oneStreamRow, edgeVPN}]; rates != nil {
		fmt.Printf("%s\n\n", describeLimit(b, median(rates)))
	}
}

// measureSpeed has the contenders take turns at each load, so that whatever
// else slows the machine falls on all of them alike.
func measureSpeed(tb testing.TB, loads []load, runs, seconds int) *samples {
	l := lab.New(tb, lab.Large)
	l.Require("iperf3", "ping")
	stars := contenders(tb, l, func() *lab.Net { return l.LAN() }, 1)
	results := new(samples)
	for _, load := range loads {
		for range runs {
			for _, s := range stars {
				load.run(trial{s, tb, seconds, results})
			}
		}
	}
	for _, s := range stars {
		if len(s.processes) > 0 {
			results.add("peak resident memory, MB", s.name, s.peakMemory())
		}
	}
	if *profileFlag != "" {
		for _, load := range loads {
			profile(load, trial{stars[len(stars)-1], tb, seconds, new(samples)})
		}
	}
	return results
}

// profile runs a load once more, uncounted, and saves both ends' CPU profiles.
func profile(load load, t trial) {
	check(t.tb, os.MkdirAll(*profileFlag, 0o755))
	var ends errgroup.Group
	for i, end := range []string{"receiver", "sender"} {
		ends.Go(func() error {
			data, err := t.daemons[i].Request(http.MethodGet, fmt.Sprint("/debug/pprof/profile?seconds=", t.seconds), "")
			if err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(*profileFlag, load.name+"-"+end+".prof"), []byte(data), 0o644)
		})
	}
	load.run(t)
	check(t.tb, ends.Wait())
}

// The figures of so short a run mean nothing; it shows that all three can be measured.
func TestSpeedBenchmarkRuns(t *testing.T) {
	results := measureSpeed(t, chooseLoads(t, "tcp"), 1, 1)
	for _, name := range []string{bareLink, wireGuardGo, edgeVPN} {
		if got := results.values[cell{results.rows[0], name}]; len(got) != 1 || got[0] <= 0 {
			t.Errorf("%s over %s: %v", results.rows[0], name, got)
		}
	}
}
