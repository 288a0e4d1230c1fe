package paths

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const runs = 3

// compare reports the median rates of two interleaved copies, and their ratio.
func compare(b *testing.B, baseName string, base func() lab.CopyStats, name string, ours func() lab.CopyStats) {
	var bases, rates []float64
	var gap time.Duration
	for range runs {
		bases = append(bases, base().BitsPerSecond()/1e6)
		stats := ours()
		rates, gap = append(rates, stats.BitsPerSecond()/1e6), max(gap, stats.LongestGap)
	}
	slices.Sort(bases)
	slices.Sort(rates)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(bases[runs/2], baseName+"-Mbit/s")
	b.ReportMetric(rates[runs/2], name+"-Mbit/s")
	b.ReportMetric(100*rates[runs/2]/bases[runs/2], "%-of-"+baseName)
	b.ReportMetric(gap.Seconds()*1000, "longest-gap-ms")
}

func copying(from, to *lab.Host, addr netip.Addr, size int64) func() lab.CopyStats {
	return func() lab.CopyStats { return from.Copy(to, addr, size) }
}

// BenchmarkShapedLink compares TCP through the tunnel with TCP on the bare link.
func BenchmarkShapedLink(b *testing.B) {
	for _, megabits := range []int64{100, 1000} {
		b.Run(fmt.Sprint(megabits, "Mbit"), func(b *testing.B) {
			l := lab.New(b, lab.Large)
			lan := l.LAN()
			from, to := l.Host("a", lan).Start("--address", "10.1.0.1/24"), l.Host("b", lan).Start("--address", "10.1.0.2/24")
			from.Host.Link().Shape(megabits * 1e6)
			waitPath(from, to, "direct", lab.Patience)
			size := 2 * megabits * 1e6 / 8 // two seconds' worth
			compare(b, "bare", copying(from.Host, to.Host, to.Host.IPv4(), size), "tunnel", copying(from.Host, to.Host, to.IPv4(), size))
		})
	}
}

// BenchmarkRelay copies a gigabyte from behind a symmetric NAT: through a relay
// to a member behind another, and directly to the relay itself.
func BenchmarkRelay(b *testing.B) {
	l := lab.New(b, lab.Large)
	w := &world{l, b, l.Host("r", l.Internet()).Start("--address", "10.1.0.100/24")}
	from, to := w.symmetricPair()
	waitPath(from, to, "relay", lab.Patience)
	waitPath(from, w.r, "direct", lab.Patience)
	compare(b, "direct", copying(from.Host, w.r.Host, w.r.IPv4(), 1e9), "relayed", copying(from.Host, to.Host, to.IPv4(), 1e9))
	if got := relayedBytes(w.r); got < runs*1e9 {
		b.Errorf("only %d bytes went through the relay", got)
	}
}

// BenchmarkLossyLink counts the changes of path in a minute of pings, while one member's own link loses 40% each way.
func BenchmarkLossyLink(b *testing.B) {
	l := lab.New(b)
	w := &world{l, b, l.Host("r", l.Internet()).Start("--address", "10.1.0.100/24")}
	from, to := w.pair(w.behind("a", lab.Ordinary), w.behind("b", lab.Ordinary))
	waitPath(from, to, "direct", lab.Patience)
	from.WaitPath(w.r, "direct", lab.Patience) // which is counted too
	changes := func() uint64 { return from.Status().Counters["tunnel_path_changes"] }
	before := changes()
	to.Host.Link().Drop("meta l4proto { tcp, udp } numgen random mod 100 < 40") // lost ARP would make outages
	for range 3 {
		from.Host.Try("ping", "-q", "-i", "0.2", "-w", "20", to.IPv4().String())
	}
	b.ReportMetric(float64(changes()-before), "changes/min")
	b.Log(from.Status().Warning("lossy-path"))
}
