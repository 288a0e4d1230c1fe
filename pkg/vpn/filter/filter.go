// Package filter is the tunnel's stateful packet filter. The receiver runs it,
// and it goes by the key of the session that a packet came in on.
//
// A packet enters if a rule allows it, or if it answers a flow that this host
// opened and that the rules still let it open. Since both are checked for every
// packet, a change of rules cuts open flows at once. Nothing that the host sends
// to one address is ever dropped; groups.go has the rest.
//
// The rules for each pair of members are compiled into sorted port ranges when
// the first packet passes, so their number hardly matters to a packet.
package filter

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/flowlog"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// Filter holds the rules and flows of one node. It is safe for concurrent use.
type Filter struct {
	// Note, if it is set before the first packet, is told of each flow that a peer opens. It must not block.
	Note func(flowlog.Flow)

	access  func() *policy.Access
	started time.Time
	gates   sync.Map // peer.ID to *gate
	total   *atomic.Int64
}

// New returns a filter that follows access, which it calls for every packet.
func New(access func() *policy.Access) *Filter {
	return &Filter{access: access, started: time.Now(), total: new(atomic.Int64)}
}

// gate is the state for one peer.
type gate struct {
	peer peer.ID

	mu      sync.Mutex
	retired bool           // Sweep has taken it out of the filter
	access  *policy.Access // what the permits were compiled from
	// The network's rules for the peer's packets and for ours, and this node's own.
	inbound, outbound, local permit
	// Flows that the peer opened are followed only so that our answers do not
	// count as opening one.
	ours, theirs, fragments table
	denied                  table // so that a flow is noted once, and not with each packet
	note                    func(flowlog.Flow)
}

// lock returns the peer's gate, up to date and locked.
func (f *Filter) lock(id peer.ID) *gate {
	for {
		found, ok := f.gates.Load(id)
		if !ok {
			empty := table{total: f.total}
			found, _ = f.gates.LoadOrStore(id, &gate{peer: id, ours: empty, theirs: empty, fragments: empty, denied: empty, note: f.Note})
		}
		g, _ := found.(*gate)
		if g.mu.Lock(); g.retired {
			g.mu.Unlock()
			continue
		}
		if a := f.access(); a != g.access {
			g.compile(a)
		}
		return g
	}
}

func (g *gate) compile(a *policy.Access) {
	g.access, g.inbound, g.outbound, g.local = a, permit{}, permit{}, permit{}
	if them, isMember := a.Member(g.peer); isMember {
		g.inbound, g.outbound, g.local = compile(a.Rules, them, a.Self), compile(a.Rules, a.Self, them), compile(a.Local, them, a.Self)
	}
}

func (f *Filter) now() moment { return moment(time.Since(f.started) / time.Second) }

// Outbound notes an IP packet on its way to a peer. routed says that its
// destination is not the peer's own address.
func (f *Filter) Outbound(to peer.ID, packet []byte, routed bool) {
	var h header
	if !h.parse(packet, false) || h.offset > 0 || h.role == reports || h.role == other {
		return
	}
	g, now, key := f.lock(to), f.now(), h.sentKey()
	defer g.mu.Unlock()
	if h.role == opens {
		g.theirs.remove(key)
	}
	if g.ours.touch(key, &h, now) || g.theirs.touch(key, &h, now) || h.role == answers || h.role == closes {
		return
	}
	// Any packet may start a flow, so that connections outlive a restart.
	g.ours.put(key, entry{expires: now.add(h.idle()), routed: routed})
}

// MayPing reports whether the network's rules let this node ping a peer, or, if routed, an address behind it.
func (f *Filter) MayPing(to peer.ID, destination netip.Addr, routed bool) bool {
	g := f.lock(to)
	defer g.mu.Unlock()
	return g.outbound.allows(routedIf(routed, destination), point(policy.ICMP, 0))
}

// Inbound reports whether an IP packet from a peer may enter. routed says that
// its destination is not this node's own address.
func (f *Filter) Inbound(from peer.ID, packet []byte, routed bool) bool {
	var h header
	readable := h.parse(packet, false)
	g, now := f.lock(from), f.now()
	defer g.mu.Unlock()
	unrestricted := g.inbound.open && g.local.open || !routed && g.inbound.allowsAllToMember() && g.local.allowsAllToMember()
	switch {
	case !readable:
		return unrestricted
	case h.offset > 0:
		first, found := g.fragments.find(h.fragmentKey(), now)
		return unrestricted || found && h.offset >= int(first.inspected)
	case !g.admits(&h, routedIf(routed, h.destination), now) && !unrestricted:
		if h.fragmented {
			g.fragments.remove(h.fragmentKey())
		}
		return false
	}
	if h.fragmented && !unrestricted {
		g.fragments.put(h.fragmentKey(), entry{expires: now.add(briefIdle), inspected: uint16(h.inspected)})
	}
	return true
}

func (g *gate) admits(h *header, routed netip.Addr, now moment) bool {
	switch h.role {
	case other:
		return false
	case reports:
		var sent header
		if !sent.parse(h.quoted, true) || sent.offset > 0 || sent.source != h.destination {
			return false
		}
		_, theirs := g.theirs.find(sent.sentKey(), now)
		return theirs && g.allows(routed, sent.protocol, sent.sourcePort) || g.opened(sent.sentKey(), sent.destination, now)
	default:
	}
	key := h.receivedKey()
	if h.role != opens && g.opened(key, h.source, now) {
		return g.ours.touch(key, h, now)
	}
	if !g.allows(routed, h.protocol, h.destinationPort) {
		if h.role != opens && g.askedGroup(key, now) {
			return true
		}
		if _, noted := g.denied.find(key, now); g.note != nil && !noted {
			g.denied.put(key, entry{expires: now.add(briefIdle)})
			g.noteFlow(h, false)
		}
		return false
	}
	if !g.theirs.touch(key, h, now) && h.role != answers && h.role != closes {
		g.theirs.put(key, entry{expires: now.add(h.idle())})
		g.noteFlow(h, true)
	}
	return true
}

func (g *gate) noteFlow(h *header, accepted bool) {
	if g.note == nil {
		return
	}
	flow := flowlog.Flow{From: g.peer, Accepted: accepted, Target: policy.Target{Protocol: h.protocol}, Source: h.source, Destination: h.destination}
	if h.protocol.HasPorts() {
		flow.SourcePort, flow.Target.Port = h.sourcePort, h.destinationPort
	}
	g.note(flow)
}

func (g *gate) allows(routed netip.Addr, protocol policy.Protocol, port uint16) bool {
	target := point(protocol, port)
	return g.inbound.allows(routed, target) && g.local.allows(routed, target)
}

// opened reports whether this host opened a flow to remote, and still may.
func (g *gate) opened(key flowKey, remote netip.Addr, now moment) bool {
	e, found := g.ours.find(key, now)
	return found && g.outbound.allows(routedIf(e.routed, remote), point(key.protocol, key.remotePort))
}

// Sweep frees what has expired. Call it about once a minute.
func (f *Filter) Sweep() {
	for id, found := range f.gates.Range {
		g, _ := found.(*gate)
		g.mu.Lock()
		now := f.now()
		if _, isMember := f.access().Member(g.peer); !isMember {
			now = ^moment(0)
		}
		if g.retired = g.ours.sweep(now)+g.theirs.sweep(now)+g.fragments.sweep(now)+g.denied.sweep(now) == 0; g.retired {
			f.gates.Delete(id)
		}
		g.mu.Unlock()
	}
}
