package services

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/flowlog"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// visit is a connection that is being served.
type visit struct {
	caller peer.ID
	entry  entryKey
	lane   bool // it keeps a lane open for another connection
	abort  func()
}

func (k entryKey) target() policy.Target {
	switch k.kind {
	case File:
		return policy.Target{Kind: policy.File, Name: k.name}
	case Exit:
		return policy.Target{Kind: policy.Egress}
	default:
		return policy.Target{Kind: policy.Service, Name: k.name}
	}
}

// admit checks v against the access rules, and aborts it if they stop allowing it before leave is called.
func (m *Local) admit(v *visit) (leave func(), err error) {
	m.visits.Store(v, nil) // first, so that no change of rules slips between the check and this
	accepted := m.node.Trust().Access().Accepts(v.caller, v.entry.target())
	if !v.lane {
		m.node.Flows().Note(flowlog.Flow{From: v.caller, Accepted: accepted, Target: v.entry.target()})
	}
	if !accepted {
		m.visits.Delete(v)
		return nil, Refuse(protocol.RefusedForbidden, "the access rules do not let this node use %s: ask its owner or an admin", v.entry)
	}
	return func() { m.visits.Delete(v) }, nil
}

func (m *Local) followRules(changed <-chan struct{}) {
	for wake.Wait(m.ctx, changed) {
		access := m.node.Trust().Access()
		for key := range m.visits.Range {
			if v, _ := key.(*visit); !access.Accepts(v.caller, v.entry.target()) || v.lane && !access.AcceptsEveryPort(v.caller) {
				v.abort()
			}
		}
	}
}

// checkOwner keeps a caller from a member that the rules do not let it reach.
// Such a member may have taken the name only to receive what was meant for another.
func (m *Local) checkOwner(k entryKey, e Entry) error {
	if !m.node.Trust().Access().Reaches(e.Owner, k.target()) {
		return Refuse(protocol.RefusedForbidden, "the access rules do not let this node use %s of %s: ask an admin", k, describe(e))
	}
	return nil
}

// laneOpen reports whether the packet filter would let a caller reach a port picked at random.
func (m *Local) laneOpen(caller peer.ID) bool {
	return m.node.Trust().Access().AcceptsEveryPort(caller)
}
