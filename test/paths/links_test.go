package paths

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestReorderingDropsNothingAtTheReplayWindow(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	w := &world{l, t, l.Host("r", l.Internet()).Start("--address", "10.1.0.100/24")}
	a, b := w.pair(w.Host("a", w.Internet(), lab.Emulated, lab.IPv4Only), w.behind("b", lab.Symmetric))
	a.Host.Link().Emulate(lab.Conditions{Rate: 1e9, Reorder: 0.1, ReorderBy: 5 * time.Millisecond})
	for _, path := range []string{"direct", "relay"} {
		if path == "relay" {
			for _, side := range []string{"saddr", "daddr"} {
				a.Host.Link().Drop(fmt.Sprintf("ip %s != { %v, %v } meta l4proto udp", side, a.Host.IPv4(), w.r.Host.IPv4()))
			}
		}
		waitPath(a, b, path, lab.Patience)
		before := a.Host.Link().Fates().Late
		copyBothWays(a, b, 4<<20)
		if late := a.Host.Link().Fates().Late - before; late < 300 {
			t.Errorf("only %d packets came late by the %s path", late, path)
		}
	}
	for _, d := range []*lab.Daemon{a, b, w.r} {
		if got := d.Status().Counters["tunnel_drop_replay"]; got > 0 {
			t.Errorf("%s dropped %d datagrams as replays", d.Host.Name, got)
		}
	}
}

// withoutUDP returns a host that only TCP leaves, and that nobody can call.
func (w *world) withoutUDP(name string) *lab.Host {
	router := w.NAT(w.Internet(), lab.Ordinary)
	router.Firewall("forward", "meta l4proto udp drop")
	return w.Host(name, router.LAN, lab.Emulated)
}

// waitEnvelopes pings until the relay passes envelopes between the two in both directions.
func (w *world) waitEnvelopes(a, b *lab.Daemon) {
	waitPath(a, b, "stream", lab.Patience)
	const size = 256 << 10
	w.Wait("envelopes in place of the circuit", lab.Patience, func() bool {
		before := relayedBytes(w.r)
		copyBothWays(a, b, size)
		return relayedBytes(w.r)-before >= 2*size
	})
}

// flood sends 25 Mbit/s of UDP, whatever is lost, until the test ends.
func (w *world) flood(from, to *lab.Daemon) {
	sink := to.Host.ListenPacket("udp4", netip.AddrPortFrom(to.IPv4(), 0).String())
	conn := from.Host.Dial("udp4", sink.LocalAddr().String())
	go func() {
		payload := make([]byte, 1250)
		for tick := time.Tick(10 * time.Millisecond); w.t.Context().Err() == nil; <-tick {
			for range 25 {
				_, _ = conn.Write(payload)
			}
		}
	}()
}

func streamDrops(d *lab.Daemon) uint64 { return d.Status().Counters["tunnel_drop_stream_backlog"] }

func TestOverTCPAFloodHoldsUpNoOtherFlow(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair(w.withoutUDP("a"), w.behind("b", lab.Ordinary))
	w.waitEnvelopes(a, b)
	a.Host.Link().Emulate(lab.Conditions{Rate: 5e6, Delay: 5 * time.Millisecond})
	w.flood(a, b)
	w.Wait("the flood to fill the queue", lab.Patience, func() bool { return streamDrops(a) > 500 })
	// One flow in a thousand shares the flood's place in the queue, so IPv6 is a second try.
	w.Wait("twenty echoes in a row", lab.Patience, func() bool {
		for _, to := range []netip.Addr{b.IPv4(), b.IPv6()} {
			pinger := a.Host.StartPing(to, 10*time.Millisecond)
			pinger.WaitReplies(20, lab.Patience)
			if pinger.Stop().Lost == 0 {
				return true
			}
		}
		return false
	})
}

func TestOverTCPAStalledPeerHoldsUpNoOther(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair(w.withoutUDP("a"), w.behind("b", lab.Ordinary))
	stalled := w.withoutUDP("stalled").Start("--address", "10.1.0.3/24", w.r.Bootstrap())
	w.WaitSettled(lab.Patience, w.r, a, b, stalled)
	w.waitEnvelopes(a, stalled)
	w.waitEnvelopes(a, b)
	stalled.Host.Link().Emulate(lab.Conditions{Rate: 2e6})
	w.flood(a, stalled)
	w.Wait("the relay to drop what the slow peer cannot take", lab.Patience, func() bool { return streamDrops(w.r) > 0 })
	copyBothWays(a, b, 1<<20)
	stalled.Signal(syscall.SIGSTOP)
	copyBothWays(a, b, 4<<20)
}

func TestOverTCPTheReleaseKeepsToTheCircuit(t *testing.T) {
	t.Parallel()
	for _, old := range []string{"r", "b"} {
		t.Run(old, func(t *testing.T) {
			t.Parallel()
			w := &world{Lab: lab.New(t), t: t}
			start := func(h *lab.Host, args ...string) *lab.Daemon {
				d := h.Daemon(args...)
				if h.Name == old {
					d.Binary = w.Released()
				}
				return d.Start()
			}
			w.r = start(w.Host("r", w.Internet()), "--address", "10.1.0.100/24")
			a := start(w.withoutUDP("a"), "--address", "10.1.0.1/24", w.r.Bootstrap())
			b := start(w.behind("b", lab.Ordinary), "--address", "10.1.0.2/24", w.r.Bootstrap())
			waitPath(a, b, "stream", lab.Patience)
			a.Host.StartPing(b.IPv4(), pingInterval).WaitReplies(40, lab.Patience) // past the time at which envelopes are tried
			copyBothWays(a, b, 1<<20)
			for _, d := range []*lab.Daemon{w.r, a, b} {
				if got := d.Status().Counters["tunnel_drop_malformed"]; got > 0 {
					t.Errorf("%s could not read %d datagrams", d.Host.Name, got)
				}
			}
		})
	}
}
