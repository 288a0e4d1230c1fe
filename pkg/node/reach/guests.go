package reach

import (
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node/link"
)

// Guests is a managed network's word on its guests.
type Guests interface {
	link.Guests
	discovery.Guard
	// ExpectsGuests reports whether an admin has invited any.
	ExpectsGuests() bool
}

// unlisted reports whether libp2p's identify leaves our addresses out. It answers every peer
// alike, so the circuits of a node behind a NAT would tell a guest of relays that it is not to know of.
func (r *Reach) unlisted() bool {
	p, guests := r.reachability.Load(), r.config.Guests
	return r.record.unlisted.Load() || len(p.public) > 0 && !p.reachable() && guests != nil && guests.ExpectsGuests()
}
