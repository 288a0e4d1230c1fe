package paths

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func (w *world) waitWhy(d *lab.Daemon, peer, words string) {
	w.t.Helper()
	w.Wait("ping to say "+words, lab.Patience, func() bool { return strings.Contains(d.Try("ping", "-c", "1", peer).Stderr, words) })
}

func TestTrafficLeavesALossyPathAndComesBack(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"across the Internet", "on a LAN"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			net := w.Internet()
			if name == "on a LAN" {
				net = w.NAT(net, lab.Ordinary).LAN
			}
			a, b := w.pair(w.Host("a", net, lab.IPv4Only), w.Host("b", net, lab.IPv4Only))
			waitPath(a, b, "direct", lab.Patience)
			pinger := a.Host.StartPing(b.IPv4(), time.Second)
			defer pinger.Stop()

			start := time.Now()
			heal := b.Host.Firewall("prerouting", fmt.Sprintf("ip saddr %v numgen random mod 100 < 20 drop", a.Host.IPv4()))
			a.WaitPath(b, "relay", lab.Patience)
			t.Logf("%s: relayed after %.1f s", name, time.Since(start).Seconds())
			w.waitWhy(a, "b", "of its probes")
			a.WaitFor("a warning", lab.Patience, func(s lab.Status) bool { return strings.Contains(s.Warning("lossy-path"), b.ID()) })

			heal()
			start = time.Now()
			a.WaitPath(b, "direct", lab.Patience)
			t.Logf("%s: back after %.1f s", name, time.Since(start).Seconds())
			a.WaitFor("no warning", lab.Patience, func(s lab.Status) bool { return s.Warning("lossy-path") == "" })
		})
	}
}

func TestAMuchQuickerRelayBeatsADirectPath(t *testing.T) {
	w := newWorld(t)
	// Their own network is the long way round, as a line between two offices may be.
	line := w.LAN(lab.NoMulticast)
	hostA, hostB := w.behind("a", lab.Symmetric), w.Host("b", w.NAT(w.Internet(), lab.Symmetric).LAN, lab.Emulated)
	hostA.Attach(line)
	slow := hostB.Attach(line)
	slow.Emulate(lab.Conditions{Delay: 75 * time.Millisecond})
	a, b := w.pair(hostA, hostB)
	pinger := a.Host.StartPing(b.IPv4(), pingInterval)
	defer pinger.Stop()
	w.waitWhy(a, "b", "why: the path to its private address is slower")
	slow.Emulate(lab.Conditions{})
	a.WaitPath(b, "direct", lab.Patience)
}
