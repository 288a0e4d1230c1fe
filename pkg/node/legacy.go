package node

import (
	"time"

	"github.com/mudler/edgevpn/internal/compat035"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
)

// WithLegacy repeats the settings of the network's EdgeVPN 0.35 peers, where
// they are not that release's defaults. WithOwnershipTTL replaces the lease.
func WithLegacy(settings compat035.Settings) Option {
	return set(func(c *Config) { c.Legacy = settings })
}

// WithHeartbeat states the lease as EdgeVPN 0.35 does, by the time between two
// heartbeats. It yields to WithOwnershipTTL. Zero changes nothing.
func WithHeartbeat(interval time.Duration) Option {
	return set(func(c *Config) {
		if c.Lease == 0 && interval > 0 {
			c.Lease = min(max(4*interval, replica.MinLease), replica.MaxLease)
		}
	})
}

// Legacy returns the wire to EdgeVPN 0.35 peers, which is nil until the node has
// started, and in a managed network.
func (n *Node) Legacy() *compat035.Wire { return n.legacy.Load() }

func (n *Node) startLegacy() {
	c := n.config
	if c.Network.Managed() {
		return
	}
	wire := compat035.Config{Settings: c.Legacy, Network: c.Network, Reach: n.reach, Ledger: n.ledger, Logger: c.Logger, Admits: n.links.Admits}
	if zone := n.guard.Zone(); zone != nil {
		wire.Zone = zone
	}
	n.legacy.Store(compat035.Start(wire))
}
