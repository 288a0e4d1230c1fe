package paths

import (
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestCopySurvivesAMoveToAnotherNetwork(t *testing.T) {
	w := newWorld(t)
	elsewhere := w.NAT(w.Internet(), lab.Ordinary)
	a, b := w.pair(w.behind("a", lab.Ordinary), w.behind("b", lab.Ordinary))
	waitPath(a, b, "direct", 10*time.Second)
	b.Host.Link().Shape(trickle)
	transfer := a.Host.StartCopy(b.Host, b.IPv4(), lab.Endless)
	transfer.WaitBytes(2<<20, lab.Patience)

	a.Host.Link().Remove()
	a.Host.Attach(elsewhere.LAN)
	b.WaitFor("a direct path to the new place", 10*time.Second, func(s lab.Status) bool {
		return strings.HasPrefix(s.Peer(a.ID()).Endpoint, elsewhere.IPv4().String()+":")
	})
	transfer.WaitBytes(1<<20, lab.Patience)
	if gap := transfer.Finish().LongestGap; gap >= 3*time.Second {
		t.Errorf("the copy stood still for %v", gap)
	}
}

// The member behind the NAT only answers, so it must find out by itself.
func TestNATChangesUnderASession(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*lab.Router){
		"new address":   func(r *lab.Router) { r.Link().Renumber() },
		"lost mappings": (*lab.Router).ForgetMappings,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			router := w.NAT(w.Internet(), lab.Ordinary)
			a, b := w.pair(w.behind("a", lab.Ordinary), w.Host("b", router.LAN))
			waitPath(a, b, "direct", 10*time.Second)

			change(router)
			took := a.Host.WaitPing(b.IPv4(), 10*time.Second)
			a.WaitFor("a direct path", lab.Patience, func(s lab.Status) bool {
				return strings.HasPrefix(s.Peer(b.ID()).Endpoint, router.IPv4().String()+":")
			})
			t.Logf("back after %v", took)
		})
	}
}

// bigPing sends packets of the tunnel's full size that must not be fragmented.
func bigPing(from, to *lab.Daemon) {
	from.Host.Run("ping", "-n", "-c1", "-i0.2", "-w20", "-Mdo", "-s1380", to.IPv4().String())
}

func TestLinkSmallerThanTheTunnel(t *testing.T) {
	t.Parallel()
	for _, offload := range []string{"--offload=true", "--offload=false"} {
		t.Run(offload, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			lan := l.LAN(lab.MTU(1124))
			a := l.Host("a", lan).Start("--address", "10.1.0.1/24", offload)
			b := l.Host("b", lan).Start("--address", "10.1.0.2/24", offload, a.Bootstrap())
			waitPath(a, b, "direct", lab.Patience)
			copyBothWays(a, b, 4<<20)
			a.Host.Copy(b.Host, b.IPv6(), 1<<20)
			bigPing(a, b)
			a.WaitPath(b, "direct", time.Second)
		})
	}
}

// duringCopy makes a change in the middle of a copy over a direct path, which
// must go on by that path. It returns what the sender logged meanwhile.
func duringCopy(t *testing.T, prepare, change func(sender *lab.Host, lan *lab.Net)) (a, b *lab.Daemon, logged string) {
	t.Parallel()
	l := lab.New(t)
	l.Require("ethtool")
	lan := l.LAN()
	a, b = l.Host("a", lan).Daemon("--address", "10.1.0.1/24"), l.Host("b", lan).Daemon("--address", "10.1.0.2/24")
	prepare(a.Host, lan)
	withoutBBR(a.Host)
	withoutBBR(b.Host)
	b.Host.Link().Shape(trickle)
	l.StartAll(a, b)
	waitPath(a, b, "direct", lab.Patience)
	transfer := a.Host.StartCopy(b.Host, b.IPv4(), lab.Endless)
	transfer.WaitBytes(1<<20, lab.Patience)

	before := a.Log()
	change(a.Host, lan)
	transfer.WaitBytes(3<<20, lab.Patience)
	t.Logf("the longest gap was %v", transfer.Finish().LongestGap)
	a.WaitPath(b, "direct", time.Second)
	return a, b, strings.TrimPrefix(a.Log(), before)
}

// The rule sees a's datagrams one by one, and each of b's trains as one.
func TestLargeDatagramsStartToVanish(t *testing.T) {
	a, b, _ := duringCopy(t,
		func(sender *lab.Host, _ *lab.Net) { sender.Link().Segment() },
		func(_ *lab.Host, lan *lab.Net) { lan.Drop("udp length > 1300") })
	bigPing(a, b)
	b.Host.Copy(a.Host, a.IPv4(), 2<<20)
}

func TestChecksumOffloadGoesOff(t *testing.T) {
	_, _, logged := duringCopy(t,
		func(*lab.Host, *lab.Net) {},
		func(sender *lab.Host, _ *lab.Net) { sender.Run("ethtool", "-K", sender.Link().Name, "tx", "off") })
	if strings.Count(logged, "\n") > 1 {
		t.Errorf("logged more than a line:\n%s", logged)
	}
}
