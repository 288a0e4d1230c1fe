// Package bench measures real daemons in the lab and prints Markdown tables.
// make bench runs it; docs/internals/testing.md lists the benchmarks and their flags.
package bench

import (
	"flag"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

var (
	rowsFlag    = flag.String("rows", "", "the `loads` that BenchmarkSpeed runs, from "+loadNames()+" (default all)")
	againstFlag = flag.String("against", "bare,wireguard,release", "the `baselines`: any of bare, wireguard and release, or none")
	runsFlag    = flag.Int("runs", 5, "how many runs each median is taken of")
	secondsFlag = flag.Int("seconds", 3, "the length of one run")
	daemonFlag  = flag.String("daemon", "", "further `flags` for each edgevpn, such as --offload=false")
	otherFlag   = flag.String("other", "", "the absolute `path` of another edgevpn to measure beside this one")
	profileFlag = flag.String("profile", "", "the absolute path of a `directory` for CPU profiles of both ends under each load")
	nodesFlag   = flag.Int("nodes", 0, "the size of the network in BenchmarkHub, BenchmarkWrite, BenchmarkCrowd and BenchmarkIdle (default each one's own)")
	idleFlag    = flag.Duration("idle", 3*time.Minute, "how long BenchmarkIdle watches the nodes; with 0 it ends once they agree")
)

func TestMain(m *testing.M) {
	lab.Main(m, "golang.zx2c4.com/wireguard", "./test/bench/testdata/dialer", lab.Release)
}

// size returns the size that -nodes asks for, or else the usual one.
func size(usual int) int {
	if *nodesFlag > 0 {
		return *nodesFlag
	}
	return usual
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
