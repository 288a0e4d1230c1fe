package paths

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// searchTime has room for a second search. The test logs how long each took.
const searchTime = 90 * time.Second

type place func(w *world, name string) *lab.Host

func behind(kinds ...lab.NATKind) place {
	return func(w *world, name string) *lab.Host {
		net := w.Internet()
		for _, kind := range kinds {
			net = w.NAT(net, kind).LAN
		}
		return w.Host(name, net)
	}
}

var hardNATs = map[string][2]place{
	"random to ordinary":       {behind(lab.Symmetric), behind(lab.Ordinary)},
	"sequential to unfiltered": {behind(lab.Sequential), behind(lab.Unfiltered)},
	"sequential to sequential": {behind(lab.Sequential), behind(lab.Sequential)},
	"two layers to ordinary":   {behind(lab.Symmetric, lab.Ordinary), behind(lab.Ordinary)},
}

var everywhere = regexp.MustCompile(` 0\.0\.0\.0:\d`)

// udpSockets counts those that are on every IPv4 address, as the node's port is, but for mDNS's.
func udpSockets(h *lab.Host) int {
	return len(everywhere.FindAllString(h.Run("ss", "-4uanH", "sport != 5353"), -1))
}

func TestHardNATsGoDirect(t *testing.T) {
	t.Parallel()
	for name, places := range hardNATs {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			a, b := w.pair(places[0](w, "a"), places[1](w, "b"))
			sockets, start := udpSockets(a.Host), time.Now()
			b.Host.WaitPing(a.IPv4(), lab.Patience)
			pinger := b.Host.StartPing(a.IPv4(), pingInterval)
			waitPath(a, b, "direct", searchTime)
			t.Logf("%s: direct after %.1f s", name, time.Since(start).Seconds())
			pinger.WaitReplies(10, lab.Patience)
			if stats := pinger.Stop(); stats.Lost > 0 {
				t.Errorf("pings during the search: %+v\na: %v\nb: %v\nr: %v", stats, a.Status().Counters, b.Status().Counters, w.r.Status().Counters)
			}
			w.r.Kill()
			copyBothWays(a, b, 1<<20)
			w.Wait("the other sockets to close", lab.Patience, func() bool { return udpSockets(a.Host) <= sockets+1 })
		})
	}
}

func TestASearchKeepsToItsBoundsAndItsPeer(t *testing.T) {
	w := newWorld(t)
	bystander := w.Host("bystander", w.Internet())
	routerA, routerB := w.NAT(w.Internet(), lab.Symmetric), w.NAT(w.Internet(), lab.Ordinary)
	w.Internet().Drop(fmt.Sprintf("ip saddr %v ip daddr %v", routerB.IPv4(), routerA.IPv4()))
	a := w.Host("a", routerA.LAN).Daemon(w.r.Bootstrap(), "--announce-maddrs", fmt.Sprintf("/ip4/%v/udp/9/quic-v1", bystander.IPv4()))
	b := w.Host("b", routerB.LAN).Daemon(w.r.Bootstrap())
	astray := bystander.Count("prerouting", "meta nfproto ipv4 udp dport != 9")
	probes := routerB.Count("forward", fmt.Sprintf("ip daddr %v meta l4proto udp", routerA.IPv4()))
	w.StartAll(a, b)
	w.WaitSettled(lab.Patience, w.r, a, b)
	sockets, start := udpSockets(a.Host), time.Now()

	pinger := b.Host.StartPing(a.IPv4(), pingInterval)
	defer pinger.Stop()
	w.Wait("a search", lab.Patience, func() bool { return udpSockets(a.Host) > sockets+500 && probes() > 200 })
	if got, allowed := probes(), 100+100*time.Since(start).Seconds(); float64(got) > allowed || astray() > 0 {
		t.Errorf("%d datagrams went to the peer's NAT, where %.0f may, and %d to an address that it announces", got, allowed, astray())
	}
	if got := udpSockets(a.Host) - sockets; got > 512 {
		t.Errorf("%d sockets are open", got)
	}
	if got := b.Try("ping", "-c", "1", "a").Stderr; !strings.Contains(got, "why: no direct path answers") {
		t.Errorf("ping says %q", got)
	}
	b.Stop()
	w.Wait("the sockets to close", lab.Patience, func() bool { return udpSockets(a.Host) <= sockets })
}

// The member that is pinged so sees no packet, and has no reason of its own to search.
func TestPingAloneFindsAWayThroughAHardNAT(t *testing.T) {
	w := newWorld(t)
	_, b := w.pair(w.behind("a", lab.Sequential), w.behind("b", lab.Ordinary))
	w.Wait("a direct pong", searchTime, func() bool { return strings.Contains(b.Try("ping", "-c", "1", "a").Stdout, "direct") })
}
