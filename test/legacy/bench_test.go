package legacy

import (
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// BenchmarkOldWire compares a TCP copy to and from a stand-in with one between two stand-ins.
func BenchmarkOldWire(b *testing.B) {
	const size = 4 << 20
	l := lab.New(b, lab.Large)
	lan := l.LAN()
	old, other, upgraded := newMachine(b, l, lan, 1).runOld("enforce"), newMachine(b, l, lan, 2).runOld("enforce"), newMachine(b, l, lan, 3).runNew("enforce")
	waitMesh(old, other, upgraded)
	seconds := func(from, to *machine) float64 { return from.Copy(to.Host, to.address, size).Elapsed.Seconds() }
	var baseline, out, in float64
	for b.Loop() {
		baseline, out, in = baseline+seconds(other, old), out+seconds(upgraded, old), in+seconds(old, upgraded)
	}
	b.ReportMetric(float64(b.N)*size*8/1e6/baseline, "Mbit/s-old-to-old")
	b.ReportMetric(baseline/out, "x-to-old")
	b.ReportMetric(baseline/in, "x-from-old")
}
