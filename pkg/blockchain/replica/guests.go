package replica

import "github.com/mudler/edgevpn/pkg/protocol"

// OwnBeat returns our latest heartbeat, or nil. Do not change it.
func (r *Replica) OwnBeat() *protocol.Heartbeat { return r.beat.member.beat }

// ImportBeat takes a heartbeat from an owner that is nobody's neighbour, and passes it on.
func (r *Replica) ImportBeat(beat protocol.Heartbeat) {
	if m := r.tree(beat.Owner); beat.Owner == r.self || m != nil && m.beat != nil && beat.Counter <= m.beat.Counter {
		return
	}
	if beat.Counter>>63 == 0 && r.config.Verify(beat.Owner, beat.SignedBytes(r.config.Network), beat.Sig) {
		r.onBeat(nil, beat)
	}
}
