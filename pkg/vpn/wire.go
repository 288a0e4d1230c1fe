package vpn

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// A peer that another wire carries has no session and no offloads, so its packets
// are made whole and cut to that wire's MTU here, as a router would.

// sendByWire sends a packet of any size to such a peer.
func (v *VPN) sendByWire(r *remote, p *packet.Packet) {
	v.noteFlow(r, p)
	mtu := v.other.MTU()
	if !p.Is4() {
		mtu = max(mtu, packet.MinIPv6MTU)
	}
	if p.IsSYN() {
		p.ClampMSS(mtu)
	}
	size := p.SegmentSize
	if len(p.Data) > mtu && p.CanResegment() && (size == 0 || p.Payload+size > mtu) {
		size = mtu - p.Payload
	}
	if size == 0 {
		v.fitToWire(r, p, mtu)
		return
	}
	for segment := range p.Segments(size) {
		v.fitToWire(r, &segment, mtu)
	}
}

func (v *VPN) fitToWire(r *remote, p *packet.Packet, mtu int) {
	send := func(data []byte) {
		v.noteSent(r, Volume{1, uint64(len(data))})
		if !v.other.Send(r.id, data) {
			v.counters.add(dropStreamBacklog, 1)
		}
	}
	p.FillChecksums()
	switch {
	case len(p.Data) <= mtu:
		send(p.Data)
	case p.MayFragment():
		for fragment := range p.Fragments(mtu) {
			send(fragment)
		}
	default:
		v.counters.add(dropTooLarge, 1)
		v.withInbound(func(in *inbound) {
			in.packet.Parse(p.TooBig(mtu))
			in.writer.Write(&in.packet)
		})
	}
}

// receiveByWire gives such a peer's packet to the host, if a session's would pass.
func (v *VPN) receiveByWire(from peer.ID, data []byte) {
	r := v.remotes.find(from)
	v.withInbound(func(in *inbound) {
		switch p := &in.packet; {
		case !p.Parse(data):
			v.counters.add(dropMalformed, 1)
		case r == nil:
			v.counters.add(dropSource, 1)
		case v.admit(r, p):
			v.noteReceived(r, Volume{1, uint64(len(data))})
			in.writer.Write(p)
		}
	})
}

func (v *VPN) withInbound(use func(*inbound)) {
	in, _ := v.inbounds.Get().(*inbound)
	use(in)
	in.flush()
	v.inbounds.Put(in)
}
