package paths

import (
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func jumboDatagrams(d *lab.Daemon) uint64 { return d.Status().Counters["tunnel_jumbo_datagrams"] }

// jumboHost has real frames, so that whatever exceeds a link's MTU is lost.
func jumboHost(l *lab.Lab, name string, lan *lab.Net) *lab.Host {
	h := l.Host(name, lan)
	h.Link().Segment()
	return h
}

func TestJumboFramesAreUsedWhereThePathHasThem(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	cloud, office := l.LAN(lab.MTU(9000)), l.LAN(lab.Subnet("172.30.0.0/24"), lab.NoMulticast)
	printer, router := l.Host("printer", office), jumboHost(l, "router", office)
	router.Attach(cloud).Segment()
	small := jumboHost(l, "small", cloud)
	small.Link().SetMTU(1500)
	a := jumboHost(l, "a", cloud).Daemon("--address", "10.1.0.1/24", "--accept-routes")
	b := router.Daemon("--address", "10.1.0.2/24", "--advertise-routes", "172.30.0.0/24")
	c := small.Daemon("--address", "10.1.0.3/24")
	plain := jumboHost(l, "plain", cloud).Daemon("--address", "10.1.0.4/24", "--offload=false")
	l.StartAll(a, b, c, plain)

	for _, d := range []*lab.Daemon{b, plain} {
		waitPath(a, d, "direct", lab.Patience)
		before := jumboDatagrams(a)
		l.Wait("jumbo datagrams to "+d.Host.Name, lab.Patience, func() bool {
			a.Host.Copy(d.Host, d.IPv6(), 1<<20)
			return jumboDatagrams(a) > before
		})
	}
	a.Host.WaitPing(printer.IPv4(), lab.Patience)
	before := jumboDatagrams(a)
	l.Wait("jumbo datagrams for a LAN without them", lab.Patience, func() bool {
		a.Host.Copy(printer, printer.IPv4(), 1<<20)
		return jumboDatagrams(a) > before
	})

	waitPath(a, c, "direct", lab.Patience)
	before = jumboDatagrams(a)
	for range 4 {
		copyBothWays(a, c, 1<<20)
	}
	if got := jumboDatagrams(a) - before + jumboDatagrams(c); got != 0 {
		t.Errorf("%d jumbo datagrams went by a link of 1500 bytes", got)
	}
}

func TestJumboFramesStartToVanish(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(lab.MTU(9000))
	a, b := jumboHost(l, "a", lan).Daemon("--address", "10.1.0.1/24"), jumboHost(l, "b", lan).Daemon("--address", "10.1.0.2/24")
	b.Host.Link().Shape(5 * trickle)
	withoutBBR(a.Host)
	l.StartAll(a, b)
	waitPath(a, b, "direct", lab.Patience)
	transfer := a.Host.StartCopy(b.Host, b.IPv4(), lab.Endless)
	l.Wait("jumbo datagrams", lab.Patience, func() bool { return jumboDatagrams(a) > 0 })

	lan.Drop("udp length > 1480")
	transfer.WaitBytes(8<<20, lab.Patience)
	t.Logf("the longest gap was %v", transfer.Finish().LongestGap)
	a.WaitPath(b, "direct", time.Second)
}
