package bench

import (
	"bytes"
	"flag"
	"os"
	"testing"

	pprof "github.com/google/pprof/profile"

	"github.com/mudler/edgevpn/internal/lab"
)

var pgoFlag = flag.String("pgo-file", "", "the absolute path of the `file` that BenchmarkPGO writes")

// BenchmarkPGO measures nothing. It writes the profile by which the compiler optimises the binary.
func BenchmarkPGO(b *testing.B) {
	if *pgoFlag == "" {
		b.Skip("make pgo runs this")
	}
	var all []*pprof.Profile
	for name, c := range map[string]conditions{"ethernet": ethernet, "jumbo": jumboFrames, "plain": noOffload} {
		b.Run(name, func(b *testing.B) {
			l := lab.New(b, lab.Large)
			l.Require("iperf3", "ping")
			pair := newStar(l, l.LAN(lab.MTU(c.linkMTU)), edgeVPN, 1, append([]string{"--debug"}, c.flags...))
			pair.startEdgeVPN(l, l.Binary())
			for _, load := range chooseLoads(b, c.profiled) {
				for _, data := range profile(load, trial{pair, b, *secondsFlag, new(samples)}) {
					p, err := pprof.ParseData(data)
					check(b, err)
					all = append(all, p)
				}
			}
		})
	}
	// The compiler goes by names and lines. Paths and addresses are this machine's and this build's.
	for _, p := range all {
		p.Mapping = nil
		for _, f := range p.Function {
			f.Filename = ""
		}
		for _, l := range p.Location {
			l.Mapping, l.Address = nil, 0
		}
	}
	merged, err := pprof.Merge(all)
	check(b, err)
	var file bytes.Buffer
	check(b, merged.Write(&file))
	check(b, os.WriteFile(*pgoFlag, file.Bytes(), 0o644))
}
