package bench

import (
	"cmp"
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

// conditions are what all the contenders of a comparison run under.
type conditions struct {
	linkMTU int
	// frames has the hosts cut their batches up. A virtual link otherwise passes them whole, and the size of a frame costs nothing.
	frames bool
	flags  []string
	// The loads that run unless -rows names others, and those that go into the compiler's profile.
	loads, profiled string
}

var (
	ethernet    = conditions{1500, false, nil, loadNames(), "tcp,tcp8,bidir,udp"}
	jumboFrames = conditions{9000, false, nil, "tcp", "tcp"}
	noOffload   = conditions{1500, false, []string{offloadsOff}, "tcp", "tcp"}
)

// BenchmarkSpeed compares the tunnel between two hosts with its baselines.
func BenchmarkSpeed(b *testing.B) {
	if rates := compare(b, ethernet).values[cell{oneStreamRow, edgeVPN}]; rates != nil {
		fmt.Printf("%s\n\n", describeLimit(b, median(rates)))
	}
}

// BenchmarkJumbo does so on a link with jumbo frames, of which no contender is told.
func BenchmarkJumbo(b *testing.B) {
	for _, name := range []string{"batches", "frames"} {
		c := jumboFrames
		c.frames = name == "frames"
		b.Run(name, func(b *testing.B) { compare(b, c) })
	}
}

// BenchmarkNoOffload does so with packets that pass the kernel one by one.
func BenchmarkNoOffload(b *testing.B) { compare(b, noOffload) }

func compare(b *testing.B, c conditions) *samples {
	results := measureSpeed(b, c, chooseLoads(b, cmp.Or(*rowsFlag, c.loads)), *runsFlag, *secondsFlag)
	fmt.Printf("\n%s. Median (range) of %d runs of %d s, at an MTU of %d on a link of %d:\n\n%s\n",
		b.Name(), *runsFlag, *secondsFlag, mtu, c.linkMTU, results.table())
	return results
}

// measureSpeed has the contenders take turns at each load, so that whatever
// else slows the machine falls on all of them alike.
func measureSpeed(tb testing.TB, c conditions, loads []load, runs, seconds int) *samples {
	l := lab.New(tb, lab.Large)
	l.Require("iperf3", "ping")
	stars := contenders(tb, l, func() *lab.Net { return l.LAN(lab.MTU(c.linkMTU)) }, 1, c.flags...)
	for _, s := range stars {
		for _, h := range s.hosts() {
			if c.frames {
				h.Link().Segment()
			}
		}
	}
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
		check(tb, os.MkdirAll(*profileFlag, 0o755))
		for _, load := range loads {
			for end, data := range profile(load, trial{stars[len(stars)-1], tb, seconds, new(samples)}) {
				check(tb, os.WriteFile(filepath.Join(*profileFlag, load.name+"-"+end+".prof"), data, 0o644))
			}
		}
	}
	return results
}

// profile runs a load once more, uncounted, and returns both ends' CPU profiles.
func profile(load load, t trial) map[string][]byte {
	var (
		ends     errgroup.Group
		profiles [2]string
	)
	for i := range profiles {
		ends.Go(func() (err error) {
			profiles[i], err = t.daemons[i].Request(http.MethodGet, fmt.Sprint("/debug/pprof/profile?seconds=", t.seconds), "")
			return err
		})
	}
	load.run(t)
	check(t.tb, ends.Wait())
	return map[string][]byte{"receiver": []byte(profiles[0]), "sender": []byte(profiles[1])}
}

// The figures of so short a run mean nothing; it shows that all four can be measured.
func TestSpeedBenchmarkRuns(t *testing.T) {
	results := measureSpeed(t, ethernet, chooseLoads(t, "tcp"), 1, 1)
	for _, name := range []string{bareLink, wireGuardGo, releasedBuild, edgeVPN} {
		if got := results.values[cell{results.rows[0], name}]; len(got) != 1 || got[0] <= 0 {
			t.Errorf("%s over %s: %v", results.rows[0], name, got)
		}
	}
}
