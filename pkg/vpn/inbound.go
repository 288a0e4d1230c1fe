package vpn

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
	"github.com/mudler/edgevpn/pkg/vpn/tun"
)

// receiver is a key, and the state of receiving with it.
type receiver struct {
	key  *session.Key
	from *remote

	mu       sync.Mutex // held through a run of datagrams; guards key's opening too
	lastWay  path.Way
	assembly assembly
}

// keyTable finds the receiver that a datagram's index names.
type keyTable struct {
	mu      sync.RWMutex
	byIndex map[uint32]*receiver
}

func (t *keyTable) find(index uint32) *receiver {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byIndex[index]
}

// add reports whether the key's index was free.
func (t *keyTable) add(key *session.Key, from *remote) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byIndex == nil {
		t.byIndex = map[uint32]*receiver{}
	}
	if t.byIndex[key.Index] != nil {
		return false
	}
	t.byIndex[key.Index] = &receiver{key: key, from: from}
	return true
}

func (t *keyTable) remove(key *session.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byIndex, key.Index)
}

// inbound takes datagrams from the peers to the host. It belongs to one goroutine.
type inbound struct {
	v      *VPN
	writer tun.Writer // nil without an interface
	nonce  session.Nonce
	packet packet.Packet
	// enclosed holds what relays have brought, until their keys are let go.
	enclosed  []enclosedDatagram
	forwarder forwarder

	// The present run: datagrams that came by one way under one key.
	way      path.Way
	receiver *receiver // locked
	volume   Volume
	marks    marks
	joining  bool // the writer's last packet was this run's, and was admitted
}

type enclosedDatagram struct {
	data []byte
	way  path.Way
}

func (v *VPN) newInbound() *inbound {
	in := &inbound{v: v, forwarder: forwarder{v: v}}
	if v.device != nil {
		in.writer = v.device.NewWriter()
	}
	return in
}

// receive is a udp.Receiver.
func (in *inbound) receive(trains []udp.Train) {
	for i := range trains {
		in.arriveBy(path.Way{Kind: path.Direct, Endpoint: trains[i].Endpoint, Local: trains[i].Local})
		for datagram := range trains[i].Datagrams() {
			in.open(datagram)
		}
	}
	in.openEnclosed()
	in.flush()
}

func (in *inbound) openEnclosed() {
	for _, e := range in.enclosed {
		in.arriveBy(e.way)
		in.open(e.data)
	}
	in.enclosed = in.enclosed[:0]
}

func (in *inbound) arriveBy(way path.Way) {
	if way != in.way {
		in.endRun()
		in.way = way
	}
}

// open authenticates a datagram and decrypts it in place. Its memory must
// stay as it is until flush.
func (in *inbound) open(datagram []byte) {
	h, ok := protocol.ParseHeader(datagram)
	if !ok || h.Type.IsEnvelope() && !mayTravel(h.Type, in.way) {
		if !isTracer(datagram) {
			in.v.counters.add(dropMalformed, 1)
		}
		return
	}
	if (in.receiver == nil || in.receiver.key.Index != h.Index) && !in.startRun(h.Index) {
		in.v.counters.add(dropUnknownKey, 1)
		return
	}
	if h.Type.IsEnvelope() {
		in.openEnvelope(datagram, h)
		return
	}
	plaintext, err := in.receiver.key.Open(datagram, h, &in.nonce)
	if !in.authentic(err) {
		return
	}
	switch {
	case h.Type.IsControl():
		in.passOn(h.Type, plaintext)
	case h.Type == protocol.TypeFragment:
		in.assemble(plaintext)
	default:
		in.deliver(plaintext, h.Type)
	}
}

// passOn gives a control message to the peer's controller.
func (in *inbound) passOn(t protocol.DatagramType, body []byte) {
	m := message{t, slices.Clone(body[:min(len(body), maxMessage)]), in.receiver.key, in.way, time.Now()}
	in.v.tell(in.receiver.from, func(c *controller) { c.handle(m) })
}

func (in *inbound) authentic(err error) bool {
	switch {
	case err == nil:
		in.marks |= markHeard
		return true
	case errors.Is(err, session.ErrReplayed):
		in.v.counters.add(dropReplay, 1)
	default:
		in.v.counters.add(dropForged, 1)
	}
	return false
}

func (in *inbound) openEnvelope(envelope []byte, h protocol.Header) {
	handle, err := in.receiver.key.OpenEnvelope(envelope, h, &in.nonce)
	if !in.authentic(err) {
		return
	}
	in.marks |= markByCurrent
	switch from := in.receiver.from; h.Type {
	case protocol.TypeForward:
		in.forwarder.forward(envelope, protocol.TypeRelayed, from, handle)
	case protocol.TypeStreamRelayed:
		in.enclosed = append(in.enclosed, enclosedDatagram{session.Enclosed(envelope), path.StreamThrough(from.id)})
	case protocol.TypeRelayed:
		in.enclosed = append(in.enclosed, enclosedDatagram{session.Enclosed(envelope), path.Through(from.id)})
	default:
		in.forwarder.forward(envelope, protocol.TypeStreamRelayed, from, handle)
	}
}

func (in *inbound) assemble(plaintext []byte) {
	fragment, ok := protocol.ParseFragment(plaintext)
	if !ok {
		in.v.counters.add(dropMalformed, 1)
		return
	}
	whole, abandoned := in.receiver.assembly.add(fragment)
	if abandoned {
		in.v.counters.add(dropIncomplete, 1)
	}
	if whole == nil {
		return
	}
	if t := protocol.DatagramType(whole[0]); t == protocol.TypeOffer || t == protocol.TypeAnswer {
		in.passOn(t, whole[1:])
	} else {
		in.deliver(whole, protocol.TypePacket) // which is never Unsummed, so no writer keeps the assembly's memory
	}
}

// deliver gives a peer's packet to the host.
func (in *inbound) deliver(data []byte, t protocol.DatagramType) {
	p := &in.packet
	ok := p.Parse(data)
	if p.Unsummed = t != protocol.TypePacket; !ok || p.Unsummed && p.Protocol == 0 || t == protocol.TypeBundle && !p.ReadBundle() {
		in.v.counters.add(dropMalformed, 1)
		return
	}
	// A packet that joins the one before has its addresses and ports, and so
	// its verdict.
	if d := in.v.deviceFor(p); d != nil {
		if !in.v.peerToDevice(in.receiver.from, d, p) {
			return
		}
	} else if !in.joining || !in.writer.Extend(p) {
		if in.v.multicast != nil && in.v.isForGroup(p) {
			if in.joining = false; !in.v.admitToGroup(in.receiver.from, p) { // none joins it, so each counts towards the rate
				return
			}
		} else if in.joining = in.v.admit(in.receiver.from, p); !in.joining {
			return
		}
		in.writer.Write(p)
	}
	in.volume.count(p)
	in.marks |= markReceived | markByCurrent
}

// admit decides whether a packet from a peer may enter the host.
func (v *VPN) admit(from *remote, p *packet.Packet) bool {
	source, destination := p.Addresses()
	switch t := v.routes.Load(); {
	case !t.vouches(from, source):
		v.counters.add(dropSource, 1)
	case !t.accepts(destination): // as always without an interface
		v.counters.add(dropDestination, 1)
		v.refusePeer(from, p, destination)
	case v.filter != nil && !v.filter.Inbound(t.memberAt(source, from), p.Data, !t.isOwn(destination)):
		v.counters.add(dropFiltered, 1)
	default:
		v.clamp(p)
		v.observe(p)
		return true
	}
	return false
}

func (in *inbound) startRun(index uint32) bool {
	in.endRun()
	if in.receiver = in.v.keys.find(index); in.receiver == nil {
		return false
	}
	in.receiver.mu.Lock()
	return true
}

// endRun tells the peer's controller what came. Datagrams that did not open
// leave no trace there.
func (in *inbound) endRun() {
	s, way := in.receiver, in.way
	if s == nil {
		return
	}
	sighted := in.marks != 0 && s.lastWay != way
	if sighted {
		s.lastWay = way
	}
	s.mu.Unlock()
	if sighted {
		in.v.sighted(s, way)
	}
	if in.marks&markByCurrent != 0 {
		if out := s.from.outlet.Load(); out == nil || out.way.Far() != way.Far() {
			in.marks &^= markByCurrent
		}
		in.v.noteReceived(s.from, in.volume)
		in.v.mark(s.from, in.marks)
	}
	in.receiver, in.volume, in.marks, in.joining = nil, Volume{}, 0, false
}

func (v *VPN) sighted(s *receiver, way path.Way) {
	v.tell(s.from, func(c *controller) { c.heard(s.key, v.wayBack(way)) })
}

// flush ends a batch.
func (in *inbound) flush() {
	if in.writer != nil {
		in.v.counters.add(dropWriteFailed, in.writer.Flush())
	}
	in.v.flushDevices()
	in.forwarder.flush()
	in.endRun()
}
