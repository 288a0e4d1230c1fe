package paths

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func (w *world) symmetricPair() (a, b *lab.Daemon) {
	return w.pair(w.behind("a", lab.Symmetric), w.behind("b", lab.Symmetric))
}

func TestSymmetricNATsAreRelayed(t *testing.T) {
	w := newWorld(t)
	second := w.Host("second", w.Internet()).Start("start", w.r.Bootstrap())
	a, b := w.symmetricPair()
	waitPath(a, b, "relay", 10*time.Second)
	first, other := w.r, second
	if a.Status().Peer(b.ID()).Via == second.ID() {
		first, other = other, first
	}

	const size = 8 << 20
	a.Host.Copy(b.Host, b.IPv4(), size)
	if got := relayedBytes(first) + relayedBytes(other); got < size {
		t.Errorf("the relays passed on %d of %d bytes", got, size)
	}

	a.Host.Link().Shape(trickle)
	transfer := a.Host.StartCopy(b.Host, b.IPv4(), lab.Endless)
	transfer.WaitBytes(1<<20, lab.Patience)
	first.Kill()
	a.WaitFor("the other relay", lab.Patience, func(s lab.Status) bool { return s.Peer(b.ID()).Via == other.ID() })
	transfer.WaitBytes(1<<20, lab.Patience)
	if gap := transfer.Finish().LongestGap; gap >= 5*time.Second {
		t.Errorf("the first relay's death cost %v", gap)
	}
}

func TestRelaySeesOnlyCiphertext(t *testing.T) {
	w := newWorld(t)
	a, b := w.symmetricPair()
	waitPath(a, b, "relay", 10*time.Second)

	if got := a.CLI("ping", "b"); !strings.Contains(got, "pong from b: relay") {
		t.Errorf("ping does not show the path: %s", got)
	}

	seen, before := w.r.Host.Link().CaptureUDP(), w.r.Host.Traffic("edgevpn0")
	secret := bytes.Repeat([]byte("secret "), 100)
	in := b.Host.ListenPacket("udp4", netip.AddrPortFrom(b.IPv4(), 0).String())
	if _, err := a.Host.Dial("udp4", in.LocalAddr().String()).Write(secret); err != nil {
		t.Fatal(err)
	}
	_ = in.SetDeadline(time.Now().Add(lab.Patience))
	if n, _, err := in.ReadFrom(make([]byte, 1500)); n != len(secret) {
		t.Fatalf("%d bytes arrived: %v", n, err)
	}
	w.Wait("the datagram in the capture", lab.Patience, func() (found bool) {
		for _, d := range seen() {
			if bytes.Contains(d.Payload, secret[:14]) {
				t.Fatal("the relay can read the packet")
			}
			found = found || len(d.Payload) > len(secret)
		}
		return found
	})
	if got := w.r.Host.Traffic("edgevpn0").Since(before).RxPackets; got > 0 {
		t.Errorf("%d packets came out of the relay's own interface", got)
	}
}

func TestMemberThatOptsOutRelaysNothing(t *testing.T) {
	w := newWorld(t, "--relay=false")
	willing := w.Host("willing", w.Internet()).Start("start", w.r.Bootstrap())
	a, b := w.symmetricPair()
	waitPath(a, b, "relay", lab.Patience)
	copyBothWays(a, b, 1<<20)
	if via, relayed := a.Status().Peer(b.ID()).Via, relayedBytes(w.r); via != willing.ID() || relayed > 0 {
		t.Errorf("a sends through %s, and the member that opted out relayed %d bytes", via, relayed)
	}
}

func TestRelayKeepsToItsRate(t *testing.T) {
	const bitsPerSecond, burst = 8e6, 256 << 10
	w := newWorld(t, "--relay-rate", "8mbit")
	a, b := w.symmetricPair()
	waitPath(a, b, "relay", 10*time.Second)
	start, before := time.Now(), relayedBytes(w.r)
	a.Host.Copy(b.Host, b.IPv4(), 2<<20)
	relayed := relayedBytes(w.r) - before
	if allowed := time.Since(start).Seconds()*bitsPerSecond/8 + burst; relayed < 1<<20 || float64(relayed) > allowed {
		t.Errorf("relayed %d bytes, where the cap allows %.0f", relayed, allowed)
	}
}

func TestOnlyTCP443(t *testing.T) {
	t.Parallel()
	for name, fromTheStart := range map[string]bool{"from the start": true, "mid-flow": false} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "--port", "443")
			router := w.NAT(w.Internet(), lab.Ordinary)
			block := func() func() {
				return router.Firewall("forward", "tcp dport 443 accept", "tcp sport 443 accept", "drop")
			}
			var undo func()
			if fromTheStart {
				undo = block()
			}
			a, b := w.pair(w.Host("a", router.LAN), w.behind("b", lab.Ordinary))
			pinger := a.Host.StartPing(b.IPv4(), pingInterval)
			if !fromTheStart {
				waitPath(a, b, "direct", 10*time.Second)
				undo = block()
			}
			waitPath(a, b, "stream", 15*time.Second)
			if gap := pinger.Stop().LongestGap; gap >= 15*time.Second {
				t.Errorf("no traffic for %v", gap)
			}
			copyBothWays(a, b, 1<<20)

			undo()
			waitPath(a, b, "direct", lab.Patience)
		})
	}
}
