package filter

import (
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/flowlog"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// For returns the filter of one of this node's WireGuard devices. It counts towards this one's MaxFlows.
func (f *Filter) For(device peer.ID) *Filter {
	type derived struct{ from, access *policy.Access }
	var last atomic.Pointer[derived]
	theirs := New(func() *policy.Access {
		d := last.Load()
		if now := f.access(); d == nil || d.from != now {
			d = &derived{now, now.For(device)}
			last.Store(d)
		}
		return d.access
	})
	if theirs.total = f.total; f.Note != nil {
		theirs.Note = func(flow flowlog.Flow) {
			flow.Device = device
			f.Note(flow)
		}
	}
	return theirs
}

// Forget drops every flow with the peers that are gone.
func (f *Filter) Forget(gone func(peer.ID) bool) {
	for _, found := range f.gates.Range {
		g, _ := found.(*gate)
		if !gone(g.peer) {
			continue
		}
		g.mu.Lock()
		for _, t := range []*table{&g.ours, &g.theirs, &g.fragments, &g.denied} {
			t.sweep(^moment(0))
		}
		g.mu.Unlock()
	}
}
