package link

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// A peer that connects with a new instance number has either restarted or been
// cloned. Its new link is used at once, and the old ones are pinged. If they
// are dead it was a restart. If one answers, two nodes share the identity: the
// first keeps its place, and the second's link is on standby. It stays open and
// carries nothing, which leaves neither side a reason to dial again.

// Duplicate is evidence that a second running node has this node's identity.
type Duplicate struct {
	Witness peer.ID    // the member that sees both; our own ID if the duplicate itself is connected
	Address netip.Addr // where the duplicate is, if known
}

// Duplicates returns the present evidence.
func (m *Manager) Duplicates() []Duplicate {
	m.mu.Lock()
	defer m.mu.Unlock()
	var duplicates []Duplicate
	for c, l := range m.links {
		if l.health == lost {
			continue
		}
		if p := c.RemotePeer(); p == m.host.ID() {
			duplicates = append(duplicates, Duplicate{p, remoteEndpoint(c).Addr()})
		} else if l.report.Seen {
			duplicates = append(duplicates, Duplicate{p, l.report.Address.WithZone("")})
		}
	}
	slices.SortFunc(duplicates, func(a, b Duplicate) int { return cmp.Compare(a.Witness, b.Witness) })
	return duplicates
}

// DuplicatedPeers returns the members of which two copies are connected to this node.
func (m *Manager) DuplicatedPeers() []peer.ID {
	m.mu.Lock()
	defer m.mu.Unlock()
	var cloned []peer.ID
	for p, r := range m.peers {
		if p != m.host.ID() && slices.ContainsFunc(r.links, func(l *link) bool { return l.standby }) {
			cloned = append(cloned, p)
		}
	}
	slices.Sort(cloned)
	return cloned
}

// checkIdentityLocked runs before fresh joins the links of r.
func (m *Manager) checkIdentityLocked(r *remote, fresh *link) {
	fresh.standby = fresh.conn.RemotePeer() == m.host.ID()
	for _, old := range r.links {
		old.probeLocked() // a peer that dials again may know that the old link is dead
		if old.instance != fresh.instance && !old.standby {
			old.doubted = old.pings
		}
	}
}

// duplicateConfirmedLocked runs when first has answered after a rival connected.
func (m *Manager) duplicateConfirmedLocked(r *remote, first *link) {
	for _, l := range r.links {
		if l.instance == first.instance {
			l.doubted = 0
		} else if !l.standby {
			l.standby, l.doubted = true, 0
			l.send(protocol.LinkMessage{Duplicate: &protocol.Duplicate{Seen: true, Address: remoteEndpoint(first.conn).Addr(), Standby: true}})
			first.send(protocol.LinkMessage{Duplicate: &protocol.Duplicate{Seen: true, Address: remoteEndpoint(l.conn).Addr()}})
			m.goLocked(l.resetStreams)
		}
	}
	m.changedLocked()
}

// duplicateLeftLocked withdraws the reports once only one instance is connected.
func (m *Manager) duplicateLeftLocked(r *remote, left *link) {
	if len(r.links) == 0 || left.conn.RemotePeer() == m.host.ID() {
		return
	}
	if slices.ContainsFunc(r.links, func(l *link) bool { return l.instance != r.links[0].instance }) {
		return
	}
	for _, l := range r.links {
		if l.standby || left.standby {
			l.send(protocol.LinkMessage{Duplicate: &protocol.Duplicate{}})
		}
		l.standby, l.doubted = false, 0
	}
}

func (l *link) resetStreams() {
	for _, s := range l.conn.GetStreams() {
		if s.Protocol() != protocol.HelloProtocol {
			_ = s.Reset()
		}
	}
}
