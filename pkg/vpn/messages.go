package vpn

import (
	"net/netip"
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

// maxMessage is as much of a control datagram as is kept. The rest is padding.
const maxMessage = protocol.MaxKeyAnswer

// message is an authentic datagram about the tunnel itself.
type message struct {
	kind    protocol.DatagramType
	body    []byte
	key     *session.Key
	way     path.Way
	arrived time.Time
}

func (c *controller) handle(m message) {
	m.way = c.v.wayBack(m.way)
	c.heard(m.key, m.way)
	var ok bool
	switch m.kind {
	case protocol.TypeProbe:
		ok = c.handleProbe(m)
	case protocol.TypeReply:
		ok = c.handleReply(m)
	case protocol.TypeSignal:
		ok = c.handleSignal(m)
	case protocol.TypeOffer:
		ok = c.handleOffer(m)
	case protocol.TypeAnswer:
		ok = c.handleAnswer(m)
	case protocol.TypeNATReport:
		ok = c.handleNATReport(m)
	case protocol.TypeSighting:
		ok = c.handleSighting(m)
	default:
		ok = c.handleClose(m)
	}
	if !ok {
		c.v.counters.add(dropMalformed, 1)
	}
}

// heard notes that the peer has used a key, and by which way that came.
func (c *controller) heard(key *session.Key, way path.Way) {
	c.lastHeard = c.now
	c.ring.Heard(key, c.now)
	c.noticeKeys()
	if way.Kind != path.Direct || c.v.usable(way.Endpoint) {
		c.finder.Sighted(way, c.now)
	}
}

func (c *controller) handleProbe(m message) bool {
	probe, ok := protocol.ParseProbe(m.body)
	// A peer of an earlier release would take any way that we answer by.
	if current, _ := c.finder.Current(); ok && m.way.Kind == path.Direct && m.way != current && c.traces.AllowN(c.now, 1) {
		c.v.traceIfDue(m.way)
	}
	if ok && (m.way.Kind != path.Direct || c.v.usable(m.way.Endpoint)) {
		c.send(m.way, protocol.TypeReply, protocol.Reply{ID: probe.ID, Observed: m.way.Endpoint}.Append(nil))
	}
	return ok
}

func (c *controller) handleReply(m message) bool {
	reply, ok := protocol.ParseReply(m.body)
	if !ok {
		return false
	}
	probed, ok := c.finder.Replied(reply.ID, m.arrived)
	if at := probed.Endpoint; ok && at.Addr().Is4() && !probed.IsLAN() && probed.Local.Port == 0 {
		c.outside = at
	}
	if current, _ := c.finder.Current(); ok && probed == current {
		c.observe(probed, reply.Observed)
		c.answerPings()
	}
	return true
}

func (c *controller) handleSignal(m message) bool {
	signal, ok := protocol.ParseSignal(m.body)
	if !ok {
		return false
	}
	if len(signal.Local)+len(signal.Mapped) > 0 {
		// A peer's loopback is ours only if the peer is on this host, and an
		// endpoint that we have too leads back to us.
		ours, sameHost := c.v.endpoints().Local, c.stream != nil && isLoopback(c.stream.conn.Conn())
		unfit := func(e netip.AddrPort) bool {
			return !c.v.usable(e) || e.Addr().IsLoopback() && !sameHost || slices.Contains(ours, e)
		}
		signal.Local, signal.Mapped = slices.DeleteFunc(signal.Local, unfit), slices.DeleteFunc(signal.Mapped, unfit)
	}
	c.remote.searched.locate(slices.Concat(signal.Local, signal.Mapped))
	c.finder.Signalled(signal, m.way, c.now)
	return true
}

func (c *controller) handleClose(m message) bool {
	// One under an earlier key was held up, and the peer has been back since.
	if m.key == c.key && (c.stream == nil || !c.stream.key.Supersedes(m.key)) {
		c.forget()
		c.lastUse = time.Time{} // dial again only for a new packet
	}
	return true
}

// withOutbound lends the controllers' outbound, aimed at out, if that is possible.
func (c *controller) withOutbound(out *outlet, use func(*outbound)) {
	c.v.controlMu.Lock()
	defer c.v.controlMu.Unlock()
	if o := c.v.controlOut; out != nil && o.aim(c.remote, out) {
		use(o)
	}
}

// send sends control datagrams. One that the host refuses is not counted,
// since probing is how we learn which ways and sizes it refuses.
func (c *controller) send(way path.Way, t protocol.DatagramType, bodies ...[]byte) {
	c.withOutbound(c.outletBy(way), func(o *outbound) {
		for _, body := range bodies {
			o.seal(t, body)
		}
		o.transmitQuietly()
	})
}

// Probe implements path.Wire.
func (c *controller) Probe(way path.Way, probes ...protocol.Probe) {
	var bodies [][]byte
	for _, probe := range probes {
		bodies = append(bodies, probe.Append(nil))
	}
	c.send(way, protocol.TypeProbe, bodies...)
}

// Signal implements path.Wire.
func (c *controller) Signal(way path.Way, signal protocol.Signal) {
	c.send(way, protocol.TypeSignal, signal.Append(nil))
}

// Opener implements path.Wire.
func (c *controller) Opener(to netip.AddrPort, hops uint8) {
	c.withOutbound(c.outletBy(path.To(to)), func(o *outbound) { o.sender.SendHops(sealProbe(o.outlet, protocol.Probe{}), to, hops) })
}

// sealProbe returns a probe as a datagram of its own, or nil without an outlet.
func sealProbe(out *outlet, probe protocol.Probe) []byte {
	if out == nil {
		return nil
	}
	body := probe.Append(nil)
	datagram := make([]byte, len(body)+protocol.Overhead)
	out.key.Seal(datagram, protocol.TypeProbe, body, new(session.Nonce))
	return datagram
}

// Trace implements path.Wire.
func (c *controller) Trace(way path.Way) bool { return c.v.traceNew(way) }

// OwnSignal implements path.Wire.
func (c *controller) OwnSignal() protocol.Signal {
	signal := c.v.endpoints()
	for _, r := range c.v.bestRelays(c.remote) {
		signal.Relays = append(signal.Relays, r.handle)
	}
	return signal
}
