//go:build soak

package soak

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// shortestJudged is the least run whose first third covers the warm-up.
const shortestJudged = 45 * time.Minute

// gauge is something that must level off. From the middle third of a run to the
// last, its median may rise by slack, since connections come and go. An hour has
// 167 visitors in a third, so 5 kB of heap or 1 kB of store for each is too much,
// and so is a goroutine for every fourth.
type gauge struct {
	name   string
	metric string // in /metrics; empty for the store
	unit   float64
	slack  float64
}

func gauges() []gauge {
	return []gauge{
		{"kB of live heap", "go_gc_heap_live_bytes", 1e3, 800},
		{"kB resident", "process_resident_memory_bytes", 1e3, 5000},
		{"goroutines", "go_goroutines", 1, 35},
		{"descriptors", "process_open_fds", 1, 5},
		{"kB of store", "", 1e3, 128},
	}
}

// sample has a value for each gauge.
type sample []float64

func (s sample) String() string {
	var parts []string
	for i, g := range gauges() {
		parts = append(parts, fmt.Sprintf("%.0f %s", s[i], g.name))
	}
	return strings.Join(parts, ", ")
}

func (n *network) measure(round int) {
	for _, m := range n.members {
		n.profile(m, round, "goroutine")
		for range 2 { // each collects the garbage, and pools take two
			n.profile(m, round, "heap")
		}
		metrics, err := m.Request(http.MethodGet, "/metrics", "")
		n.must(err)
		var s sample
		for _, g := range gauges() {
			s = append(s, n.read(m, g, metrics)/g.unit)
		}
		m.samples = append(m.samples, s)
	}
}

func (n *network) profile(m *member, round int, kind string) {
	profile, err := m.Request(http.MethodGet, "/debug/pprof/"+kind+"?gc=1", "")
	if n.must(err); *profiles != "" && round%10 == 9 {
		n.must(os.WriteFile(filepath.Join(*profiles, fmt.Sprintf("%s-%s-%03d.pprof", m.Host.Name, kind, round+1)), []byte(profile), 0o600))
	}
}

func (n *network) read(m *member, g gauge, metrics string) float64 {
	if g.metric == "" {
		// The file's length grows in leaps, and its blocks as they are used.
		var file syscall.Stat_t
		n.must(syscall.Stat(m.StateFiles("ledger.db")[0], &file))
		return float64(file.Blocks * 512)
	}
	_, rest, _ := strings.Cut(metrics, "\n"+g.metric+" ")
	number, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(number, 64)
	n.must(err)
	return value
}

// thirds returns a gauge's median in each third of the samples.
func thirds(samples []sample, gauge int) (medians [3]float64) {
	for i := range medians {
		var values []float64
		for _, s := range samples[i*len(samples)/3 : ((i+1)*len(samples)+2)/3] {
			values = append(values, s[gauge])
		}
		slices.Sort(values)
		medians[i] = values[len(values)/2]
	}
	return medians
}

func (g gauge) grows(medians [3]float64) bool { return medians[2] > medians[1]+g.slack }

// checkLevels judges the steady members by every gauge, and the others by what outlives a restart.
func (n *network) checkLevels(ran time.Duration) {
	if ran < shortestJudged {
		n.t.Logf("levels are judged only in a run of %v or more", shortestJudged)
	}
	for i, m := range n.members {
		var parts []string
		for k, g := range gauges() {
			if i >= steady && g.metric != "" {
				continue
			}
			medians := thirds(m.samples, k)
			parts = append(parts, fmt.Sprintf("%.0f %s", medians, g.name))
			if ran >= shortestJudged && g.grows(medians) {
				n.t.Errorf("%s does not level off: by thirds of the run it has %.0f %s", m.Host.Name, medians, g.name)
			}
		}
		n.t.Logf("%s, by thirds: %s; %.1f%% of a core", m.Host.Name, strings.Join(parts, ", "), 100*m.CPU().Seconds()/m.Uptime().Seconds())
	}
}

func TestALeakIsToldFromAPlateau(t *testing.T) {
	for name, c := range map[string]struct {
		value func(round float64) float64
		grows bool
	}{
		"one for every fourth visitor": {func(round float64) float64 { return 100 + round*stepsPerRound/4 }, true},
		"a warm-up":                    {func(round float64) float64 { return 100 + 10*min(round, 30) }, false},
		"a late burst":                 {func(round float64) float64 { return 100 + 50*max(round-95, 0) }, false},
	} {
		var samples []sample
		for round := range 100 {
			samples = append(samples, sample{c.value(float64(round))})
		}
		if got := (gauge{slack: 35}).grows(thirds(samples, 0)); got != c.grows {
			t.Errorf("%s: grows is %t", name, got)
		}
	}
}
