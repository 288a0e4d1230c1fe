package vpn

import (
	"net/netip"
	"time"

	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

const (
	// While the host has more, datagrams wait until there are sendAt bytes. That is four
	// trains, which wake the peer once, and which its host can take as one packet.
	sendAt = 200 << 10
	// outboundBuffer has room for one more super-packet, and stays in the processor's cache.
	outboundBuffer = sendAt + 80<<10
)

// outbound takes packets from the host to the peers. It belongs to one goroutine.
type outbound struct {
	v       *VPN
	sender  *udp.Sender
	nonce   session.Nonce
	buffer  []byte // the sealed datagrams that trains point into
	trains  []udp.Train
	scratch []byte // a plaintext being put together
	steps   steps  // in the sizes of the host's last packets

	// Where datagrams go at present.
	to          *remote
	outlet      *outlet
	hop         *outlet    // that outlet, or its relay's
	aimed       time.Time  // at most a batch ago, if the hop is a stream
	destination netip.Addr // the last that led to them; invalid if none did

	// What has gone there since it was last accounted for.
	volume Volume
	marks  marks
}

func (v *VPN) newOutbound() *outbound {
	return &outbound{
		v: v, sender: v.socket.NewSender(),
		buffer: make([]byte, 0, outboundBuffer), scratch: make([]byte, 0, protocol.MaxPacket),
	}
}

// Packet implements tun.Sink.
func (o *outbound) Packet(p *packet.Packet) {
	o.v.clamp(p)
	if o.v.observe(p); p.Protocol == 0 {
		o.v.refusePing(p)
	}
	if o.steps.follow(len(p.Data)) {
		o.v.recognise(o.steps.signature)
	}
	if _, destination := p.Addresses(); destination != o.destination && !o.route(p, destination) {
		return
	}
	o.send(p)
	if len(o.buffer) >= sendAt {
		o.transmit()
	}
}

// clamp has a connection's segments fit the interface. Its ends may be hosts behind this one,
// which know nothing of the tunnel, and which the ICMP that would tell them may not reach.
func (v *VPN) clamp(p *packet.Packet) {
	if p.IsSYN() {
		p.ClampMSS(v.config.InterfaceMTU)
	}
}

// route aims at the member that has the destination, and reports whether the
// packet can go now.
func (o *outbound) route(p *packet.Packet, destination netip.Addr) bool {
	t := o.v.routes.Load()
	if o.v.multicast != nil && t.isGroup(destination) {
		o.sendToGroup(t, p)
		return false
	}
	r := t.lookup(destination)
	if r == nil {
		if d := t.ownDevices[destination]; d != nil {
			o.v.hostToDevice(d, p)
		} else if !destination.IsMulticast() { // the host's own chatter
			o.v.counters.add(dropNoRoute, 1)
			o.v.refuse(p, destination)
		}
		return false
	}
	if o.v.other.Carries(r.id) {
		o.v.sendByWire(r, p)
		return false
	}
	if r.pathless.Load() {
		o.v.refuse(p, destination) // it still goes, which keeps the search for a path alive
	}
	if out := r.outlet.Load(); out == nil || !o.aim(r, out) {
		o.v.hold(r, p)
		return false
	}
	o.destination = destination
	return true
}

// aim has the next datagrams leave by an outlet, and reports whether they can.
func (o *outbound) aim(r *remote, out *outlet) bool {
	o.account()
	o.to, o.outlet, o.hop = r, out, out
	if out.relay != nil {
		o.v.mark(out.relay, markCarried)
		if o.hop = out.relay.outlet.Load(); !o.hop.takes(out.envelopeType(protocol.TypeProbe, nil)) {
			return false
		}
	}
	if o.hop.stream != nil {
		o.aimed = time.Now()
	}
	return true
}

// send turns a packet into datagrams that fit the path.
func (o *outbound) send(p *packet.Packet) {
	o.v.noteFlow(o.to, p)
	room := o.outlet.room
	o.marks |= markSent
	if o.outlet.narrow && p.IsSYN() {
		p.ClampMSS(room)
	}
	size := p.SegmentSize
	if size > 0 { // in one train it reaches the peer's host in one write
		udp.KeepTogether(o.trains, len(p.Data)+p.Count()*(p.Payload+protocol.Overhead))
	}
	if size > 0 && p.Protocol == packet.TCP && o.outlet.key.Flags&protocol.Bundles != 0 {
		o.marks |= markBulk
		if segments := p.SegmentsWithin(o.outlet.jumbo); segments > 1 {
			o.sendBundles(p, segments)
			return
		}
	}
	if len(p.Data) > room && p.CanResegment() && (size == 0 || p.Payload+size > room) {
		size = room - p.Payload
	}
	if size == 0 {
		o.sendWhole(p)
		return
	}
	for segment := range p.Segments(size) {
		o.sendWhole(&segment)
	}
}

// sendBundles fills each of a jumbo path's datagrams with several segments.
func (o *outbound) sendBundles(p *packet.Packet, segments int) {
	count := 0
	for piece := range p.Bundles(segments) {
		if piece.SegmentSize == 0 {
			o.sendWhole(&piece)
			continue
		}
		o.volume.count(&piece)
		o.seal(protocol.TypeBundle, piece.AsBundle())
		count++
	}
	o.v.counters.add(jumboDatagrams, count)
}

func (o *outbound) sendWhole(p *packet.Packet) {
	o.volume.count(p)
	switch {
	case len(p.Data) > o.outlet.room:
		o.sendFragments(p)
	case p.Unsummed:
		o.seal(protocol.TypeUnsummed, p.Data)
	default:
		o.seal(protocol.TypePacket, p.Data)
	}
}

// seal encrypts straight into the buffer that the kernel will copy from.
func (o *outbound) seal(t protocol.DatagramType, plaintext []byte) {
	key, size := o.outlet.key, len(plaintext)+protocol.Overhead
	var datagram []byte
	if o.outlet.relay != nil {
		datagram = o.reserve(size + protocol.RelayOverhead)
		key.Seal(session.Enclosed(datagram), t, plaintext, &o.nonce)
		o.hop.key.SealEnvelope(datagram, o.outlet.envelopeType(t, plaintext), o.to.handle, &o.nonce)
	} else {
		datagram = o.reserve(size)
		key.Seal(datagram, t, plaintext, &o.nonce)
	}
	if o.hop.stream == nil {
		o.trains = appendTo(o.trains, o.hop.way, datagram, o.outlet.singly)
		return
	}
	o.hop.stream.queue.add(flowOf(t, plaintext), datagram, o.aimed)
	o.buffer = o.buffer[:len(o.buffer)-len(datagram)]
}

// appendTo adds a datagram that leaves by a direct way.
func appendTo(trains []udp.Train, way path.Way, datagram []byte, singly bool) []udp.Train {
	if singly {
		return append(trains, udp.Train{Endpoint: way.Endpoint, Local: way.Local, Data: datagram, Stride: len(datagram)})
	}
	return udp.Append(trains, way.Local, way.Endpoint, datagram)
}

func (o *outbound) reserve(size int) []byte {
	if len(o.buffer)+size > cap(o.buffer) {
		o.transmit()
	}
	at := len(o.buffer)
	o.buffer = o.buffer[:at+size]
	return o.buffer[at:]
}

func (o *outbound) transmit() { o.v.counters.add(dropSendFailed, o.transmitQuietly()) }

func (o *outbound) transmitQuietly() (failed int) {
	failed = o.sender.Send(o.trains)
	o.buffer, o.trains = o.buffer[:0], o.trains[:0]
	return failed
}

// Flush implements tun.Sink. The next packet reads the snapshots anew.
func (o *outbound) Flush() {
	o.transmit()
	o.account()
	o.v.flushDevices()
}

func (o *outbound) account() {
	if o.marks != 0 {
		if o.volume.Bytes+protocol.Overhead > path.SafeSize {
			o.marks |= markLarge
		}
		o.v.noteSent(o.to, o.volume)
		o.v.mark(o.to, o.marks)
	}
	o.volume, o.marks, o.destination = Volume{}, 0, netip.Addr{}
}

// Unreadable implements tun.Sink.
func (o *outbound) Unreadable() { o.v.counters.add(dropMalformed, 1) }
