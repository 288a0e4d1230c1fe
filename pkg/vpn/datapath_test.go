package vpn

import (
	"bytes"
	"io"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

// rig is a data path on a loopback socket, with no node and no controllers:
// the test sets its keys, routes and outlets.
type rig struct {
	*VPN
	id       peer.ID
	addr     netip.Addr
	endpoint netip.AddrPort
	out      *outbound
	written  func(packet []byte)
}

func (r *rig) Read([]byte) (int, error)    { return 0, io.EOF }
func (r *rig) Write(b []byte) (int, error) { r.written(b); return len(b), nil }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newRig(tb testing.TB, host byte) *rig {
	loopback := netip.MustParseAddr("127.0.0.1")
	r := &rig{id: peer.ID([]byte{host}), addr: netip.AddrFrom4([4]byte{10, 1, 0, host})}
	r.VPN = must(Open(WithInterface(struct {
		io.ReadWriter
		io.Closer
	}{r, io.NopCloser(nil)})))
	r.socket, r.relay = must(udp.Listen(udp.Config{Addresses: []netip.Addr{loopback}, Offload: true})), newRelayService(true, 0)
	tb.Cleanup(func() { r.socket.Close() })
	r.endpoint, r.out = netip.AddrPortFrom(loopback, uint16(r.socket.Port())), r.newOutbound()
	r.routes.Store(&routes{own: [2]netip.Prefix{netip.PrefixFrom(r.addr, 24)}, owners: map[netip.Addr]*remote{}})
	return r
}

func (r *rig) serve() { r.socket.Serve(func() udp.Receiver { return r.newInbound().receive }) }

// join gives two rigs a session, and returns a's outlet.
func join(a, b *rig, flags protocol.OfferFlags) *outlet {
	ringOf := func(local, remote *rig) *session.Ring {
		return session.NewRing(session.Parties{Local: local.id, Remote: remote.id, Flags: flags}, 0, nil)
	}
	install := func(local, remote *rig, key *session.Key) *outlet {
		r := local.remotes.get(local.network, remote.id)
		r.attentive.Store(true)
		r.outlet.Store(&outlet{key: key, way: path.To(remote.endpoint), room: DefaultMTU})
		local.keys.add(key, r)
		local.routes.Load().owners[remote.addr] = r
		return r.outlet.Load()
	}
	opened := must(ringOf(a, b).Open(uint32(b.id[0])))
	answered := must(ringOf(b, a).Answer(uint32(a.id[0]), opened.Offer))
	install(b, a, must(answered.Finish(opened.Offer)))
	return install(a, b, must(opened.Finish(answered.Offer)))
}

// transfer is one packet that is sent again and again, and must arrive as want.
type transfer struct {
	data        []byte
	segmentSize int
	want        [][]byte
	room, jumbo int
	relayed     bool
	flags       protocol.OfferFlags
}

// start returns a function that sends the packet once and waits for it.
func (x transfer) start(tb testing.TB) func() {
	a, b, relay := newRig(tb, 1), newRig(tb, 2), newRig(tb, 3)
	out := join(a, b, x.flags)
	out.room, out.jumbo = x.room, x.jumbo
	if x.relayed {
		join(a, relay, x.flags)
		join(relay, b, x.flags)
		out.way, out.relay = path.Through(relay.id), a.remotes.find(relay.id)
	}
	arrived, next := make(chan struct{}), 0
	b.written = func(got []byte) {
		if !bytes.Equal(got, x.want[next]) {
			tb.Errorf("packet %d arrived as\n% x, want\n% x", next, got, x.want[next])
		}
		if next = (next + 1) % len(x.want); next == 0 {
			arrived <- struct{}{}
		}
	}
	b.serve()
	relay.serve()
	p, buffer := new(packet.Packet), make([]byte, len(x.data))
	return func() {
		copy(buffer, x.data)
		p.Parse(buffer)
		p.Unsummed, p.SegmentSize = true, x.segmentSize
		a.out.Packet(p)
		a.out.Flush()
		<-arrived
	}
}

var oneToTwo = packettest.Flow{From: netip.MustParseAddr("10.1.0.1"), To: netip.MustParseAddr("10.1.0.2")}

// bulk is a TCP super-packet, on a path with room for packets of that size.
func bulk(room int) transfer {
	const headers, size = 40, DefaultMTU - 40
	payload := bytes.Repeat([]byte("payload"), 8000)
	x := transfer{data: oneToTwo.TCP(0, 0, packettest.ACK, nil, payload), segmentSize: size, room: room, flags: protocol.FastAES}
	for i, piece := range slices.Collect(slices.Chunk(payload, room-headers)) {
		x.want = append(x.want, oneToTwo.TCP(uint16(i), uint32(i*(room-headers)), packettest.ACK, nil, piece))
	}
	return x
}

func transfers() map[string]transfer {
	datagram := func(size, room int) transfer {
		data := oneToTwo.UDP(0, bytes.Repeat([]byte{7}, size))
		return transfer{data: data, want: [][]byte{data}, room: room, flags: protocol.FastAES}
	}
	relayed, chacha := bulk(DefaultMTU), bulk(DefaultMTU)
	relayed.relayed, chacha.flags = true, 0
	jumbo := bulk(DefaultMTU)
	jumbo.jumbo, jumbo.flags = 8248, protocol.FastAES|protocol.Bundles
	return map[string]transfer{
		"jumbo": jumbo,
		"bulk":  bulk(DefaultMTU), "narrow": bulk(1000), "relayed": relayed, "chacha": chacha,
		"small": datagram(64, DefaultMTU), "fragments": datagram(1372, 500),
	}
}

func TestPacketsArriveWithoutAllocating(t *testing.T) {
	for name, x := range transfers() {
		t.Run(name, func(t *testing.T) {
			// The count is the whole process's, and is rounded down: there must be more runs
			// than allocations by the sockets' readers, which start when they like.
			if got := testing.AllocsPerRun(1000, x.start(t)); got != 0 {
				t.Errorf("%v allocations for %d packets", got, len(x.want))
			}
		})
	}
}

// BenchmarkDataPath seals, sends, receives and opens one transfer at a time on
// loopback, with no interface.
func BenchmarkDataPath(b *testing.B) {
	all := transfers()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		b.Run(name, func(b *testing.B) {
			send := all[name].start(b)
			b.SetBytes(int64(len(all[name].data)))
			b.ReportAllocs()
			for b.Loop() {
				send()
			}
		})
	}
}

func TestFragmentsMeetInAnyOrderWithinBounds(t *testing.T) {
	var a assembly
	piece := func(id uint32, offset uint16) ([]byte, bool) {
		return a.add(protocol.Fragment{ID: id, Offset: offset, Total: 2, Data: []byte{byte(id) + byte(offset)}})
	}
	for id := range uint32(len(a) + 1) {
		if whole, abandoned := piece(id, 1); whole != nil || abandoned != (int(id) == len(a)) {
			t.Fatalf("half of packet %d gave % x, and abandoned is %v", id, whole, abandoned)
		}
	}
	for id := uint32(len(a)); id > 0; id-- {
		if whole, _ := piece(id, 0); !bytes.Equal(whole, []byte{byte(id), byte(id) + 1}) {
			t.Errorf("packet %d is % x", id, whole)
		}
	}
}

// lateWriter refers to Unsummed packets until Flush, as a tun.Writer may.
type lateWriter struct {
	kept    []packet.Packet
	written [][]byte
}

func (*lateWriter) Extend(*packet.Packet) bool { return false }

func (w *lateWriter) Write(p *packet.Packet) {
	if p.Unsummed {
		w.kept = append(w.kept, *p)
	} else {
		w.written = append(w.written, slices.Clone(p.Data))
	}
}

func (w *lateWriter) Flush() (failed int) {
	for _, p := range w.kept {
		p.FillChecksums()
		w.Write(&p)
	}
	w.kept = nil
	return 0
}

// Both packets are put together in the same memory, and only the first may pass.
func TestALaterFragmentCannotReplaceAnAdmittedPacket(t *testing.T) {
	a, b := newRig(t, 1), newRig(t, 2)
	key, in, host := join(a, b, protocol.FastAES).key, b.newInbound(), new(lateWriter)
	in.writer = host
	syn := func(flow packettest.Flow, mss int) []byte {
		return flow.TCP(0, 0, 0x02, []byte{2, 4, byte(mss >> 8), byte(mss)}, nil)
	}
	forged := packettest.Flow{From: netip.MustParseAddr("10.1.0.3"), To: b.addr}
	var trains []udp.Train
	for _, data := range [][]byte{syn(oneToTwo, 9000), syn(forged, 1000)} {
		body := protocol.Fragment{Total: uint16(len(data)), Data: data}.Append(nil)
		datagram := make([]byte, len(body)+protocol.Overhead)
		key.Seal(datagram, protocol.TypeFragment, body, new(session.Nonce))
		trains = append(trains, udp.Train{Endpoint: a.endpoint, Data: datagram, Stride: len(datagram)})
	}
	in.receive(trains)
	if want := syn(oneToTwo, DefaultMTU-40); len(host.written) != 1 || !bytes.Equal(host.written[0], want) {
		t.Errorf("the host got\n% x, want\n% x", host.written, want)
	}
}

// A relay makes trains of its own, whether or not the sender does.
func TestARelayChecksForLostTrainsAndThenSendsNone(t *testing.T) {
	for singly, want := range map[bool]int{false: 1, true: 2} {
		a, b, relay := newRig(t, 1), newRig(t, 2), newRig(t, 3)
		key, in := join(a, relay, 0).key, relay.newInbound()
		join(relay, b, 0).singly = singly
		to := relay.remotes.find(b.id)
		in.arriveBy(path.To(a.endpoint))
		both := udp.Train{Data: make([]byte, 2000), Stride: 1000}
		for envelope := range both.Datagrams() {
			key.SealEnvelope(envelope, protocol.TypeForward, to.handle, new(session.Nonce))
			in.open(envelope)
		}
		if got := len(in.forwarder.trains); got != want {
			t.Errorf("with singly %v, two envelopes make %d trains, want %d", singly, got, want)
		}
		if in.flush(); marks(to.marks.Load())&markLarge == 0 {
			t.Error("the controller is not told to check the path")
		}
	}
}

// FuzzInbound plays a member that seals whatever it likes, and a stranger who
// sends the same bytes as they are.
func FuzzInbound(f *testing.F) {
	a, b := newRig(f, 1), newRig(f, 2)
	key, in := join(a, b, protocol.FastAES).key, b.newInbound()
	good := oneToTwo.UDP(0, []byte("payload"))
	f.Add(uint8(protocol.TypePacket), good)
	f.Add(uint8(protocol.TypeUnsummed), oneToTwo.TCP(0, 0, packettest.ACK, nil, nil))
	f.Add(uint8(protocol.TypeFragment), protocol.Fragment{Total: uint16(len(good)), Data: good}.Append(nil))
	f.Add(uint8(protocol.TypeRelayed), good)
	bundle := packet.Packet{Data: oneToTwo.TCP(0, 0, packettest.ACK, nil, good), Protocol: packet.TCP, Transport: 20, SegmentSize: 8}
	f.Add(uint8(protocol.TypeBundle), bundle.AsBundle())
	f.Fuzz(func(t *testing.T, kind uint8, body []byte) {
		b.written = func(data []byte) {
			var p packet.Packet
			if !p.Parse(data) {
				t.Fatalf("the host got % x", data)
			}
			if source, destination := p.Addresses(); source != a.addr || destination != b.addr {
				t.Errorf("the host got a packet from %v to %v", source, destination)
			}
		}
		datagram := make([]byte, len(body)+protocol.Overhead)
		if kind := protocol.DatagramType(kind); kind.IsEnvelope() {
			datagram = make([]byte, len(datagram)+protocol.HandleSize)
			copy(session.Enclosed(datagram), body)
			key.SealEnvelope(datagram, kind, protocol.Handle{}, new(session.Nonce))
		} else {
			key.Seal(datagram, kind, body, new(session.Nonce))
		}
		in.receive([]udp.Train{
			{Endpoint: a.endpoint, Data: datagram, Stride: len(datagram)},
			{Endpoint: a.endpoint, Data: slices.Clone(body), Stride: int(kind) + 1},
		})
		b.inbounds.New = func() any { return in }
		b.receiveFrames(slices.Clone(body))
	})
}
