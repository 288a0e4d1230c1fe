package paths

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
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
		var copies []*lab.Transfer
		for range 4 { // the kernel spreads them over the interface's queues
			copies = append(copies, a.Host.StartCopy(b.Host, b.IPv4(), 1<<20), b.Host.StartCopy(a.Host, a.IPv4(), 1<<20))
		}
		for _, c := range copies {
			c.Wait()
		}
		if late := a.Host.Link().Fates().Late - before; late < 150 { // of about 3,000
			t.Errorf("only %d of a's packets came late by the %s path", late, path)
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

// flood sends 25 Mbit/s of UDP, whatever is lost, until it is stopped or the test ends.
func (w *world) flood(from, to *lab.Daemon) (stop func()) {
	ctx, stop := context.WithCancel(w.t.Context())
	sink := to.Host.ListenPacket("udp4", netip.AddrPortFrom(to.IPv4(), 0).String())
	conn := from.Host.Dial("udp4", sink.LocalAddr().String())
	go func() {
		payload := make([]byte, 1250)
		for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
			for range 25 {
				_, _ = conn.Write(payload)
			}
		}
	}()
	return stop
}

func streamDrops(d *lab.Daemon) uint64 { return d.Status().Counters["tunnel_drop_stream_backlog"] }

// losesNothing reports whether twenty datagrams of a new flow all arrive.
func losesNothing(from, to *lab.Daemon) bool {
	sink := to.Host.ListenPacket("udp4", netip.AddrPortFrom(to.IPv4(), 0).String())
	conn, payload := from.Host.Dial("udp4", sink.LocalAddr().String()), make([]byte, 100)
	for range 20 {
		_, _ = conn.Write(payload)
		_ = sink.SetDeadline(time.Now().Add(2 * time.Second))
		if _, _, err := sink.ReadFrom(payload); err != nil {
			return false
		}
	}
	return true
}

func TestOverTCPAFloodHoldsUpNoOtherFlow(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair(w.withoutUDP("a"), w.behind("b", lab.Ordinary))
	w.waitEnvelopes(a, b)
	a.Host.Link().Emulate(lab.Conditions{Rate: 5e6, Delay: 5 * time.Millisecond})
	for _, x := range []struct{ from, to, queue *lab.Daemon }{{a, b, a}, {b, a, w.r}} {
		stop := w.flood(x.from, x.to)
		w.Wait("the flood to fill the queue of "+x.queue.Host.Name, lab.Patience, func() bool { return streamDrops(x.queue) > 500 })
		// A flow may share the flood's place in the queue by chance, so there are more tries.
		w.Wait("another flow to pass the queue of "+x.queue.Host.Name, lab.Patience, func() bool { return losesNothing(x.from, x.to) })
		stop()
	}
}

func TestOverTCPAStalledFlowHoldsUpNoOther(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair(w.withoutUDP("a"), w.behind("b", lab.Ordinary))
	w.waitEnvelopes(a, b)
	for _, x := range []struct{ from, to *lab.Daemon }{{a, b}, {b, a}, {a, w.r}} {
		unread := x.to.Host.Listen("tcp", netip.AddrPortFrom(x.to.IPv4(), 0).String())
		conn, block := x.from.Host.Dial("tcp", unread.Addr().String()), make([]byte, 1<<20)
		w.Wait("a connection that nobody reads to stall", lab.Patience, func() bool {
			_ = conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
			n, err := conn.Write(block)
			return n == 0 && errors.Is(err, os.ErrDeadlineExceeded)
		})
		copyBothWays(x.from, x.to, 1<<20)
	}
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
