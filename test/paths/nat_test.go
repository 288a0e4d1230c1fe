package paths

import (
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestOrdinaryNATsArePunched(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]lab.NATKind{"filtered": lab.Ordinary, "unfiltered": lab.Unfiltered} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			a, b := w.pair(w.behind("a", kind), w.behind("b", kind))
			took := a.Host.WaitPing(b.IPv4(), 5*time.Second)
			waitPath(a, b, "direct", 10*time.Second-took)

			pinger := a.Host.StartPing(b.IPv4(), pingInterval)
			w.r.Kill()
			pinger.WaitReplies(40, lab.Patience)
			if stats := pinger.Stop(); stats.Lost > 0 {
				t.Errorf("pings as the public member died: %+v", stats)
			}
			copyBothWays(a, b, 1<<20)
		})
	}
}

func TestBestPathThereIs(t *testing.T) {
	t.Parallel()
	public, symmetric, ordinary, twoLayers := behind(), behind(lab.Symmetric), behind(lab.Ordinary), behind(lab.Ordinary, lab.Ordinary)
	container := func(w *world, name string) *lab.Host {
		h := w.behind(name, lab.Ordinary, lab.Subnet("172.17.0.0/16"))
		if got := h.IPv4().String(); got != "172.17.0.2" {
			w.t.Fatalf("the container is at %s", got)
		}
		return h
	}
	only := func(family lab.HostOption) place {
		return func(w *world, name string) *lab.Host { return w.Host(name, w.Internet(), family) }
	}
	for name, tc := range map[string]struct {
		a, b place
		path string
	}{
		"public to symmetric":       {public, symmetric, "direct"},
		"two layers to ordinary":    {twoLayers, ordinary, "direct"},
		"containers at one address": {container, container, "direct"},
		"IPv6 only":                 {only(lab.IPv6Only), only(lab.IPv6Only), "direct"},
		"IPv4 only to IPv6 only":    {only(lab.IPv4Only), only(lab.IPv6Only), "relay"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			a, b := w.pair(tc.a(w, "a"), tc.b(w, "b"))
			waitPath(a, b, tc.path, 10*time.Second)
			copyBothWays(a, b, 1<<20)
		})
	}
}

func TestNeighboursUseTheirLAN(t *testing.T) {
	w := newWorld(t)
	lan := w.NAT(w.Internet(), lab.Ordinary, lab.NoMulticast).LAN
	a, b := w.pair(w.Host("a", lan), w.Host("b", lan))
	waitPath(a, b, "direct", 10*time.Second)
	if got := a.Status().Peer(b.ID()).Endpoint; !strings.HasPrefix(got, b.Host.IPv4().String()+":") {
		t.Errorf("a sends to %s, not to b's address on the LAN", got)
	}

	if p := a.Status().Peer(b.ID()); p.LatencyMS <= 0 || p.RxBytes == 0 || p.TxBytes == 0 {
		t.Errorf("status lacks the latency or the traffic: %+v", p)
	}

	const size = 4 << 20
	relayed, traffic := relayedBytes(w.r), w.r.Host.Link().Traffic()
	copyBothWays(a, b, size)
	// A probe that is late on a busy machine has the fallback probed, no more.
	if got := relayedBytes(w.r) - relayed; got > size/1000 {
		t.Errorf("the public member relayed %d bytes", got)
	}
	if got := w.r.Host.Link().Traffic().Since(traffic).Bytes(); got > size/50 {
		t.Errorf("%d bytes crossed the public member's link", got)
	}
}
