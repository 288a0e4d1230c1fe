package policy

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Access is all that one node needs to decide on traffic. Nothing changes it
// once it is in use.
type Access struct {
	Self Member
	// Members has every member with all its tags. It is nil in an open network,
	// where whoever has a link is a member.
	Members map[peer.ID]Member
	// Device, if set, finds the WireGuard devices that are members beside those.
	Device func(peer.ID) (Member, bool)
	Rules  []Rule // the network's
	Local  []Rule // the node's own, which restrict inbound traffic further
}

// Member returns a peer as the rules see it, and whether it is a member.
func (a *Access) Member(id peer.ID) (Member, bool) {
	if a.Members == nil {
		return Member{ID: id}, true
	}
	m, ok := a.Members[id]
	if !ok && a.Device != nil {
		return a.Device(id)
	}
	return m, ok
}

// Accepts reports whether a peer may reach a target on this node.
func (a *Access) Accepts(from peer.ID, target Target) bool {
	m, isMember := a.Member(from)
	q := Request{From: m, To: a.Self, Target: target}
	return from == a.Self.ID || isMember && Decide(a.Rules, q).Allowed && Decide(a.Local, q).Allowed
}

// Reaches reports whether the network's rules let this node reach a target on a peer.
func (a *Access) Reaches(to peer.ID, target Target) bool {
	m, isMember := a.Member(to)
	return to == a.Self.ID || isMember && Decide(a.Rules, Request{From: a.Self, To: m, Target: target}).Allowed
}

// AcceptsEveryPort reports whether one rule lets a peer reach any TCP port of this node.
func (a *Access) AcceptsEveryPort(from peer.ID) bool {
	m, isMember := a.Member(from)
	open := func(rules []Rule) bool {
		return len(rules) == 0 || slices.ContainsFunc(rules, func(r Rule) bool {
			return r.From.Has(m) && r.Reaches(m, a.Self) && (r.Packets || slices.Contains(r.Ports, everyPort(TCP)))
		})
	}
	return isMember && open(a.Rules) && open(a.Local)
}
