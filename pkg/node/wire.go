package node

import (
	"cmp"
	"time"

	"github.com/mudler/edgevpn/pkg/node/wire"
)

// wireLease is that of the plug-in's peers. One that was set for this node holds for them too.
func (c Config) wireLease() time.Duration {
	if c.Wire == nil {
		return c.Lease
	}
	return cmp.Or(c.Lease, c.Wire.Lease())
}

func (n *Node) startWire() {
	c := n.config
	if c.Wire == nil {
		return
	}
	lent := wire.Node{
		Network: c.Network, Reach: n.reach, Ledger: n.ledger, Logger: c.Logger,
		Lease: c.wireLease(), NewLedger: n.newLedger, AlwaysListed: c.AlwaysListed,
	}
	if zone := n.guard.Zone(); zone != nil {
		lent.Gate, lent.GateKey = zone.Admit, c.Trust.PeerGuard.Key
	}
	started := c.Wire.Start(lent)
	n.plugged.Store(&started)
}

func (n *Node) wire() wire.Wire {
	if w := n.plugged.Load(); w != nil {
		return *w
	}
	return wire.None()
}
