package vpn

import (
	"net/netip"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/compat035"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// An EdgeVPN 0.35 peer has no session: package legacy takes each packet to it on
// a stream. It has no offloads and a smaller MTU, so its packets are made whole
// and cut to size here, as a router would.

// WithStaticPeers has these pairs alone say who has which address, and so who
// may send packets. The ledger's addresses are then not routed.
func WithStaticPeers(owners map[netip.Addr]peer.ID) Option {
	return set(true, nil, func(c *Config) { c.StaticPeers = owners })
}

// sendLegacy sends a packet of any size to a 0.35 peer.
func (v *VPN) sendLegacy(r *remote, p *packet.Packet) {
	v.noteFlow(r, p)
	mtu := compat035.MTU
	if !p.Is4() {
		mtu = packet.MinIPv6MTU
	}
	if p.IsSYN() {
		p.ClampMSS(mtu)
	}
	size := p.SegmentSize
	if len(p.Data) > mtu && p.CanResegment() && (size == 0 || p.Payload+size > mtu) {
		size = mtu - p.Payload
	}
	if size == 0 {
		v.fitLegacy(r, p, mtu)
		return
	}
	for segment := range p.Segments(size) {
		v.fitLegacy(r, &segment, mtu)
	}
}

func (v *VPN) fitLegacy(r *remote, p *packet.Packet, mtu int) {
	send := func(data []byte) {
		v.noteSent(r, Volume{1, uint64(len(data))})
		if !v.legacy.Send(r.id, data) {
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

// receiveLegacy gives a 0.35 peer's packet to the host, if a session's would pass.
func (v *VPN) receiveLegacy(from peer.ID, data []byte) {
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
