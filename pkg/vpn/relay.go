package vpn

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/limit"
	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

// relayService holds the terms on which this node relays.
type relayService struct {
	on  bool
	cap *rate.Limiter // in bytes, for all members together; nil for none
}

func newRelayService(on bool, bitsPerSecond int64) relayService {
	if bitsPerSecond <= 0 {
		return relayService{on: on}
	}
	return relayService{on, limit.Bandwidth(bitsPerSecond, 2*udp.MaxTrainBytes)}
}

// mayTravel reports whether a way is fit for a hop of such an envelope. One through a relay never is.
func mayTravel(envelope protocol.DatagramType, way path.Way) bool {
	return way.Kind == path.Direct || way == path.OverStream() && envelope.IsStreamEnvelope()
}

// takes reports whether such an envelope can leave by an outlet, which may be nil.
func (out *outlet) takes(envelope protocol.DatagramType) bool {
	return out != nil && mayTravel(envelope, out.way) && (!envelope.IsStreamEnvelope() || out.key.Flags&protocol.StreamEnvelopes != 0)
}

// envelopeType returns the type of the envelope that takes a datagram to the outlet's relay.
func (out *outlet) envelopeType(t protocol.DatagramType, plaintext []byte) protocol.DatagramType {
	switch {
	case out.way.Kind != path.Stream:
		return protocol.TypeForward
	case t.IsControl():
		return protocol.TypeStreamForward
	default:
		return protocol.TypeStreamForward + 1 + protocol.DatagramType(flowOf(t, plaintext)%(protocol.StreamFlows-1))
	}
}

// forwarder passes members' envelopes on. It cannot open what they enclose,
// and sends each from the memory that it arrived in.
type forwarder struct {
	v      *VPN
	sender *udp.Sender // nil until needed
	nonce  session.Nonce
	trains []udp.Train

	// The last destination in this batch, and its outlet.
	to     *remote
	outlet *outlet

	datagrams, bytes int
}

// forward passes an envelope on, as one of type t.
func (f *forwarder) forward(envelope []byte, t protocol.DatagramType, from *remote, to protocol.Handle) {
	v := f.v
	switch {
	case !v.relay.on:
		v.counters.add(dropRelayOff, 1)
	case len(envelope) > maxFrame:
		v.counters.add(dropMalformed, 1)
	case (f.to == nil || f.to.handle != to) && !f.aim(to), !f.outlet.takes(t):
		v.counters.add(dropRelayNoPath, 1)
	case v.relay.cap != nil && !v.relay.cap.AllowN(time.Now(), len(envelope)):
		v.counters.add(dropRelayCap, 1)
	default:
		asked := protocol.DatagramType(envelope[0])
		f.outlet.key.SealEnvelope(envelope, t, to, &f.nonce)
		if s := f.outlet.stream; s != nil {
			s.queue.add(flowOfEnvelope(from.handle, asked), envelope, time.Now())
		} else {
			f.trains = appendTo(f.trains, f.outlet.way, envelope, f.outlet.singly)
		}
		f.datagrams++
		if f.bytes += len(envelope); f.bytes > path.SafeSize {
			v.mark(f.to, markLarge)
		}
	}
}

// aim finds the member with this handle, and has a session opened if need be.
func (f *forwarder) aim(handle protocol.Handle) bool {
	if f.to = f.v.remotes.withHandle(handle); f.to == nil {
		return false
	}
	f.v.mark(f.to, markCarried)
	f.outlet = f.to.outlet.Load()
	return true
}

func (f *forwarder) flush() {
	f.to = nil
	if f.datagrams == 0 {
		return
	}
	if f.sender == nil {
		f.sender = f.v.socket.NewSender()
	}
	f.v.counters.add(dropSendFailed, f.sender.Send(f.trains))
	f.v.counters.add(relayedDatagrams, f.datagrams)
	f.v.counters.add(relayedBytes, f.bytes)
	f.trains, f.datagrams, f.bytes = f.trains[:0], 0, 0
}
