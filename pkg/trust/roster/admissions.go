package roster

import (
	"github.com/libp2p/go-libp2p/core/peer"
)

// Admissions returns the statement that last set the terms of each key that is or was
// a member: a Pin, or a Join. It shows the key's terms, and names no other member but an admin.
func (r *Roster) Admissions() map[peer.ID]*Statement {
	all := map[peer.ID]*Statement{}
	for _, s := range r.kept {
		if s.Pin != nil {
			all[s.Pin.Peer] = s
		} else if s.Witness && all[s.Under.Signer] == nil {
			all[s.Under.Signer] = s.Under
		}
	}
	for id, m := range r.members {
		if m.basis.Witness {
			all[id] = m.basis.Under
		}
	}
	return all
}

// Tags returns those that a Pin or a Join gives.
func (s *Statement) Tags() []string {
	if s.Pin != nil {
		return s.Pin.Tags
	}
	return s.invite().Invite.Tags
}
