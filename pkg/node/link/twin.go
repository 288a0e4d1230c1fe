package link

import (
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// A peer that connects with a new instance number has either restarted or been
// cloned. Its new link is used at once, and the old ones are pinged. If they
// are dead it was a restart. If one answers, two nodes share the identity: the
// first keeps its place, and the second's link is benched. It stays open and
// carries nothing, which leaves neither side a reason to dial again.

// Twin is evidence that a second running node has this node's identity.
type Twin struct {
	Witness peer.ID    // the member that sees both; our own ID if the twin itself is connected
	Address netip.Addr // where the twin is, if known
}

// Twins returns the present evidence.
func (m *Mesh) Twins() []Twin {
	m.mu.Lock()
	defer m.mu.Unlock()
	var twins []Twin
	for c, l := range m.links {
		if l.health == lost {
			continue
		}
		if p := c.RemotePeer(); p == m.host.ID() {
			twins = append(twins, Twin{p, remoteEndpoint(c).Addr()})
		} else if l.report.Seen {
			twins = append(twins, Twin{p, l.report.Address.WithZone("")})
		}
	}
	slices.SortFunc(twins, func(a, b Twin) int { return comparePeers(a.Witness, b.Witness) })
	return twins
}

// Cloned returns the members of which two copies are connected to this node.
func (m *Mesh) Cloned() []peer.ID {
	m.mu.Lock()
	defer m.mu.Unlock()
	var cloned []peer.ID
	for p, r := range m.peers {
		if p != m.host.ID() && slices.ContainsFunc(r.links, func(l *link) bool { return l.benched }) {
			cloned = append(cloned, p)
		}
	}
	slices.SortFunc(cloned, comparePeers)
	return cloned
}

// checkIdentityLocked runs before fresh joins the links of r.
func (m *Mesh) checkIdentityLocked(r *remote, fresh *link) {
	fresh.benched = fresh.conn.RemotePeer() == m.host.ID()
	for _, old := range r.links {
		old.probeLocked() // a peer that dials again may know that the old link is dead
		if old.instance != fresh.instance && !old.benched {
			old.doubted = old.pings
		}
	}
}

// twinConfirmedLocked runs when first has answered after a rival connected.
func (m *Mesh) twinConfirmedLocked(r *remote, first *link) {
	for _, l := range r.links {
		if l.instance == first.instance {
			l.doubted = 0
		} else if !l.benched {
			l.benched, l.doubted = true, 0
			l.send(protocol.LinkMessage{Twin: &protocol.Twin{Seen: true, Address: remoteEndpoint(first.conn).Addr(), Benched: true}})
			first.send(protocol.LinkMessage{Twin: &protocol.Twin{Seen: true, Address: remoteEndpoint(l.conn).Addr()}})
			m.goLocked(l.resetStreams)
		}
	}
	m.changedLocked()
}

// twinLeftLocked withdraws the reports once only one instance is connected.
func (m *Mesh) twinLeftLocked(r *remote, left *link) {
	if len(r.links) == 0 || left.conn.RemotePeer() == m.host.ID() {
		return
	}
	if slices.ContainsFunc(r.links, func(l *link) bool { return l.instance != r.links[0].instance }) {
		return
	}
	for _, l := range r.links {
		if l.benched || left.benched {
			l.send(protocol.LinkMessage{Twin: &protocol.Twin{}})
		}
		l.benched, l.doubted = false, 0
	}
}

func (l *link) resetStreams() {
	for _, s := range l.conn.GetStreams() {
		if s.Protocol() != protocol.HelloProtocol {
			_ = s.Reset()
		}
	}
}
