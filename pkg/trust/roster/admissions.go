package roster

import (
	"github.com/libp2p/go-libp2p/core/peer"
)

// Admissions returns the statement that last set the terms of each key that is or was
// a member: a Pin, or a Join. It shows the key's terms, and names no other member but an admin.
// A key that has signed in has none.
func (r *Roster) Admissions() map[peer.ID]*Statement {
	all := map[peer.ID]*Statement{}
	for _, s := range r.kept {
		if s.Pin != nil {
			all[s.Pin.Peer] = s
		} else if s.Witness && all[s.Under.Signer] == nil {
			all[s.Under.Signer] = s.Under
		}
	}
	for id := range all {
		if m, known := r.Known(id); known && m.basis.Login != nil {
			delete(all, id)
		} else if known {
			all[id] = m.basis.admission()
		}
	}
	return all
}
