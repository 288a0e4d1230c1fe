package netstack

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/tun"
)

const testMTU = 1400

// wire takes a stack's packets to another as the tunnel does: cut into segments, and joined again.
type wire struct {
	to tun.Writer
	// tamper may change a segment, and reports whether it arrives.
	tamper func(*packet.Packet) bool

	largest, oversized, joined atomic.Int64
}

func (w *wire) Packet(p *packet.Packet) {
	w.largest.Store(max(w.largest.Load(), int64(len(p.Data))))
	if p.SegmentSize == 0 {
		w.pass(*p)
		return
	}
	for segment := range p.Segments(p.SegmentSize) {
		w.pass(segment)
	}
}

func (w *wire) pass(p packet.Packet) {
	if p.Data = slices.Clone(p.Data); len(p.Data) > testMTU {
		w.oversized.Add(1)
	}
	switch {
	case w.tamper != nil && !w.tamper(&p):
	case w.to.Extend(&p):
		w.joined.Add(1)
	default:
		w.to.Write(&p)
	}
}

func (w *wire) Unreadable() { panic("the stack sent something that is no packet") }
func (w *wire) Flush()      { w.to.Flush() }

// wired returns two stacks, at 10.1.0.1 and 10.1.0.2, and the wires from each.
func wired(t *testing.T, tamper func(*packet.Packet) bool) (stacks [2]*Stack, wires [2]*wire) {
	for i := range stacks {
		s, err := New(testMTU)
		must(t, err)
		must(t, s.SetAddresses([]netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 1, 0, byte(i + 1)}), 24)}))
		stacks[i] = s
	}
	wires = [2]*wire{{to: stacks[1].NewWriter()}, {to: stacks[0].NewWriter(), tamper: tamper}}
	var serving sync.WaitGroup
	for i, s := range stacks {
		serving.Go(func() { _ = s.Serve(wires[i]) })
	}
	t.Cleanup(func() {
		must(t, errors.Join(stacks[0].Close(), stacks[1].Close()))
		serving.Wait()
	})
	return stacks, wires
}

// upload sends a megabyte, and requires it to arrive unchanged.
func upload(t *testing.T, client, server *Stack, to string) {
	t.Helper()
	listener, err := server.ListenTCP(netip.AddrPortFrom(netip.Addr{}, 80))
	must(t, err)
	defer listener.Close()
	dialled, err := client.DialTCP(t.Context(), netip.MustParseAddrPort(to))
	must(t, err)
	accepted, err := listener.Accept()
	must(t, err)
	sent := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = dialled.Write(sent)
		_ = dialled.Close()
	}()
	must(t, accepted.SetDeadline(time.Now().Add(time.Minute)))
	if got, err := io.ReadAll(accepted); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("to %s came %d bytes and %v, which are not the %d sent", to, len(got), err, len(sent))
	}
}

func TestTCPTravelsInSuperPackets(t *testing.T) {
	for _, to := range []string{"10.1.0.1:80", "[fd00::1]:80"} {
		stacks, wires := wired(t, nil)
		must(t, errors.Join(stacks[0].addAddress(netip.MustParsePrefix("fd00::1/64")), stacks[1].addAddress(netip.MustParsePrefix("fd00::2/64"))))
		upload(t, stacks[1], stacks[0], to)
		if w := wires[1]; w.largest.Load() < 10*testMTU || w.joined.Load() == 0 || w.oversized.Load() > 0 {
			t.Errorf("to %s the largest packet had %d bytes; %d segments were joined, and %d were over the MTU",
				to, w.largest.Load(), w.joined.Load(), w.oversized.Load())
		}
	}
}

func TestAStackReachesItself(t *testing.T) {
	s := pair(t)[0]
	upload(t, s, s, "10.1.0.1:80")
}

// Packets from behind a router come with checksums, and may have been damaged on their way to it.
func TestChecksumsThatCameWithAPacketAreChecked(t *testing.T) {
	count := 0
	stacks, _ := wired(t, func(p *packet.Packet) bool {
		p.FillChecksums()
		if count++; count%100 == 0 && len(p.Data) > p.Payload {
			p.Data[p.Payload] ^= 1
		}
		return true
	})
	upload(t, stacks[1], stacks[0], "10.1.0.1:80")
	if stacks[0].stack.Stats().TCP.ChecksumErrors.Value() == 0 {
		t.Error("no damage was noticed")
	}
}
