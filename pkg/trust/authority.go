package trust

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// Domain returns the DNS domain that is a managed network's alone. An open network has none.
func (g *Guard) Domain() string {
	if g.managed == nil {
		return ""
	}
	return g.managed.network.Domain()
}

// Now returns the time. In a managed network that is the median of this node's clock and its peers'.
func (g *Guard) Now() time.Time {
	if g.managed == nil {
		return time.Now()
	}
	return g.managed.now()
}

// Entrust is roster.Admin.Entrust with this node's key, and puts the result into effect.
func (g *Guard) Entrust(a roster.Authority, key *protocol.Sealed, to []peer.ID, replaces []roster.ID) error {
	if g.managed == nil {
		return ErrOpenNetwork
	}
	return g.managed.declare(func(r *roster.Roster) (*roster.Statement, error) {
		admin, err := r.Admin(g.config.Key, g.managed.now())
		if err != nil {
			return nil, err
		}
		return admin.Entrust(a, key, to, replaces)
	})
}

// StandsFor reports whether a name stands for a member on every node. A Finder also takes a node's word for its own name.
func (d *Directory) StandsFor(name string, id peer.ID) bool {
	l, confirmed := d.confirmed(name)
	return confirmed && l.ID == id
}
