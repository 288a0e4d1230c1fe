package vpn

import (
	"net/netip"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/tun"
)

// fromDevices takes packets from this node's devices to the host, to other devices and to the peers.
type fromDevices struct {
	v     *VPN
	out   *outbound
	aimed *remote // at which out is aimed
	host  tun.Writer
}

// FromDevices returns where one goroutine puts the packets of this node's devices. The
// caller has checked their source addresses, and leaves their memory as it is until Flush.
func (v *VPN) FromDevices() tun.Sink {
	return &fromDevices{v: v, out: v.newOutbound(), host: v.device.NewWriter()}
}

// Packet implements tun.Sink.
func (s *fromDevices) Packet(p *packet.Packet) {
	v, t := s.v, s.v.routes.Load()
	source, destination := p.Addresses()
	d := t.ownDevices[source]
	if d == nil { // the ledger does not give it that address
		v.counters.add(dropSource, 1)
		return
	}
	p.VerifyChecksums()
	v.clamp(p)
	v.observe(p)
	if other := t.ownDevices[destination]; other != nil {
		d.note(other.id, p, false)
		v.toDevice(d.id, other, p)
		return
	}
	switch r, toHost := t.nextHop(d, destination); {
	case toHost:
		s.toHost(d, p, !t.isOwn(destination))
	case r != nil && !v.other.Carries(r.id): // a peer on another wire would take the device for its gateway
		s.toPeer(r, p)
	case !destination.IsMulticast():
		v.counters.add(dropNoRoute, 1)
		s.refuse(d, p)
	}
}

// nextHop returns where a device's packet goes. It shares its gateway's subnets, and has an exit of its own or none.
// It may send every address into its tunnel, so a member's claim to one beyond the overlay counts for nothing.
func (t *routes) nextHop(d *ownDevice, destination netip.Addr) (to *remote, toHost bool) {
	if !t.isBeyond(destination) || t.isOwn(destination) {
		return t.owners[destination], t.isOwn(destination)
	}
	if routers, _ := t.routers.findSubnet(destination); len(routers) > 0 {
		return routers[0], false
	}
	if served, _ := t.served.findSubnet(destination); served || d.ownExit && t.accepts(destination) {
		return nil, true
	}
	if accepted, _ := t.accepted.find(destination); accepted {
		return nil, false
	}
	return d.exit, false
}

func (s *fromDevices) toHost(d *ownDevice, p *packet.Packet, routed bool) {
	d.note(s.v.node.ID(), p, routed)
	if s.v.filter != nil && !s.v.filter.Inbound(d.id, p.Data, routed) {
		s.v.counters.add(dropFiltered, 1)
	} else if !s.host.Extend(p) {
		s.host.Write(p)
	}
}

func (s *fromDevices) toPeer(r *remote, p *packet.Packet) {
	if r != s.aimed {
		s.aimed = nil
		if out := r.outlet.Load(); out == nil || !s.out.aim(r, out) {
			s.v.hold(r, p)
			return
		}
		s.aimed = r
	}
	s.out.send(p)
}

// refuse tells a device that its packet has nowhere to go. A member may only be joining, so its address gets no answer.
func (s *fromDevices) refuse(d *ownDevice, p *packet.Packet) {
	if _, destination := p.Addresses(); s.v.routes.Load().isBeyond(destination) && p.Refusable() && s.v.refusals.limit.Allow() {
		var answer packet.Packet
		answer.Parse(p.Prohibited())
		d.port.Write(&answer)
	}
}

// Flush implements tun.Sink.
func (s *fromDevices) Flush() {
	s.aimed = nil
	s.out.Flush()
	s.v.counters.add(dropWriteFailed, s.host.Flush())
}

// Unreadable implements tun.Sink.
func (s *fromDevices) Unreadable() { s.out.Unreadable() }
