package tunnel

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// The counters of status that say why a datagram was dropped.
const (
	dropAny    = "tunnel_drop_"
	dropReplay = "tunnel_drop_replay"
	dropSource = "tunnel_drop_source"
)

// wiretap is two members, and a stranger on their LAN who sees what a sends to b.
type wiretap struct {
	t        *testing.T
	l        *lab.Lab
	a, b     *lab.Daemon
	stranger *lab.Host
	socket   net.PacketConn // the stranger's
	seen     func() []lab.Datagram
	out      net.Conn       // a's, through the tunnel
	in       net.PacketConn // b's, through the tunnel
}

func newWiretap(t *testing.T) *wiretap {
	l := lab.New(t)
	lan := l.LAN()
	w := &wiretap{t: t, l: l, stranger: l.Host("stranger", lan)}
	w.a, w.b = startPair(l, lan, lab.IPv6Disabled)
	w.socket, w.seen = w.stranger.ListenPacket("udp4", ":0"), w.b.Host.Link().CaptureUDP()
	w.in = w.b.Host.ListenPacket("udp4", netip.AddrPortFrom(ip(addressB), 0).String())
	w.out = w.a.Host.Dial("udp4", w.in.LocalAddr().String())
	return w
}

// sealedSize is the size of the datagram that carries text in UDP over IPv4.
func sealedSize(text string) int { return protocol.Overhead + 20 + 8 + len(text) }

// send sends text through the tunnel and returns the datagram that carried it,
// which it knows by its size.
func (w *wiretap) send(text string) lab.Datagram {
	w.t.Helper()
	if _, err := w.out.Write([]byte(text)); err != nil {
		w.t.Fatal(err)
	}
	var i int
	w.l.Wait("the datagram", lab.Patience, func() bool {
		i = slices.IndexFunc(w.seen(), func(d lab.Datagram) bool {
			header, ours := protocol.ParseHeader(d.Payload)
			return ours && !header.Type.IsControl() && len(d.Payload) == sealedSize(text)
		})
		return i >= 0
	})
	return w.seen()[i]
}

func (w *wiretap) inject(to netip.AddrPort, payload []byte) {
	w.t.Helper()
	if _, err := w.socket.WriteTo(payload, net.UDPAddrFromAddrPort(to)); err != nil {
		w.t.Fatal(err)
	}
}

// injectDropped sends payloads from the stranger, and waits until b has counted each.
func (w *wiretap) injectDropped(what, counter string, to netip.AddrPort, payloads ...[]byte) {
	w.t.Helper()
	// Few enough at a time for any socket buffer.
	for batch := range slices.Chunk(payloads, 32) {
		want := sum(w.b.Status().Counters, counter) + uint64(len(batch))
		for _, payload := range batch {
			w.inject(to, payload)
		}
		w.b.WaitFor(what+" datagrams to be counted", lab.Patience, func(s lab.Status) bool { return sum(s.Counters, counter) >= want })
	}
}

func (w *wiretap) expect(text string) {
	w.t.Helper()
	if got := receive(w.t, w.in); got != text {
		w.t.Fatalf("%.40q came out of the tunnel, not %.40q", got, text)
	}
}

// expectUndisturbed checks that nothing more came out of the tunnel, and that b
// still sends to a's own endpoint.
func (w *wiretap) expectUndisturbed(endpoint netip.AddrPort) {
	w.t.Helper()
	w.send("the end")
	w.expect("the end")
	pinger := w.b.Host.StartPing(ip(addressA), 10*time.Millisecond)
	w.l.Always(fmt.Sprint("b sends to ", endpoint), time.Second, func() bool {
		peer := w.b.Status().Peer(w.a.ID())
		return peer.Path == "direct" && peer.Endpoint == endpoint.String()
	})
	if got := pinger.Stop(); got.Lost > 0 {
		w.t.Errorf("pings from b: %+v", got)
	}
}

func TestJunkIsCountedAndMovesNoEndpoint(t *testing.T) {
	t.Parallel()
	w := newWiretap(t)
	const secret = "words that only the two members may read"
	genuine := w.send(secret)
	w.expect(secret)
	if bytes.Contains(genuine.Payload, []byte(secret[:8])) {
		t.Errorf("the datagram is readable: %q", genuine.Payload)
	}

	source := rand.NewChaCha8([32]byte{})
	noise := func(first byte) []byte {
		payload := make([]byte, 1+rand.New(source).IntN(1400))
		_, _ = source.Read(payload) // it never fails
		payload[0] = first
		return payload
	}
	var random, truncated, altered [][]byte
	for first := range byte(0x40) {
		random = append(random, noise(first))
	}
	for i := range genuine.Payload {
		changed := bytes.Clone(genuine.Payload)
		changed[i] ^= 1
		truncated, altered = append(truncated, genuine.Payload[:max(i, 1)]), append(altered, changed)
	}
	w.injectDropped("random", dropAny, genuine.To, random...)
	w.injectDropped("truncated", dropAny, genuine.To, truncated...)
	w.injectDropped("altered", dropAny, genuine.To, altered...)
	w.injectDropped("replayed", dropReplay, genuine.To, genuine.Payload, genuine.Payload)

	// The rest is libp2p's to drop: what looks like QUIC, and bytes on the TCP port.
	w.inject(genuine.To, nil)
	for first := 0x40; first <= 0xff; first += 4 {
		w.inject(genuine.To, noise(byte(first)))
	}
	for _, junk := range []string{string(noise(0)), "\x13/multistream/1.0.0\n" + string(noise(7)), "GET / HTTP/1.1\r\n\r\n"} {
		if _, err := w.stranger.Dial("tcp", genuine.To.String()).Write([]byte(junk)); err != nil {
			t.Fatal(err)
		}
	}
	w.expectUndisturbed(genuine.From)
}

// A datagram that the stranger delivers before the original is authentic and
// fresh, so no replay window stops it.
func TestResentDatagramMovesNoEndpoint(t *testing.T) {
	t.Parallel()
	w := newWiretap(t)
	text := strings.Repeat("x", 777)
	undo := w.b.Host.Firewall("input", fmt.Sprintf("ip saddr %v udp length %d drop", w.a.Host.IPv4(), 8+sealedSize(text)))
	withheld := w.send(text)
	undo()
	toStranger := w.stranger.Link().CaptureUDP()

	w.inject(withheld.To, withheld.Payload)
	w.expect(text)
	w.expectUndisturbed(withheld.From)
	for _, d := range toStranger() {
		if header, ours := protocol.ParseHeader(d.Payload); ours && d.From == withheld.To && !header.Type.IsControl() {
			t.Fatal("b sent a's packets to the stranger")
		}
	}
}
