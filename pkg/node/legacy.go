package node

import "github.com/mudler/edgevpn/pkg/legacy"

// WithLegacy repeats the settings of the network's EdgeVPN 0.35 peers, where
// they are not that release's defaults. WithOwnershipTTL replaces the lease.
func WithLegacy(settings legacy.Settings) Option { return set(func(c *Config) { c.Legacy = settings }) }

// Legacy returns the wire to EdgeVPN 0.35 peers, which is nil until the node has
// started, and in a managed network.
func (n *Node) Legacy() *legacy.Wire { return n.legacy.Load() }

func (n *Node) startLegacy() {
	c := n.config
	if c.Network.Managed() {
		return
	}
	n.legacy.Store(legacy.Start(legacy.Config{
		Settings: c.Legacy, Network: c.Network, Reach: n.Reach, Ledger: n.ledger, Logger: c.Logger, Admits: n.Admits,
	}))
}
