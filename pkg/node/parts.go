package node

import (
	"net/netip"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/node/wire"
)

// Parts are the insides of a node, on which the tunnel, the services and the
// API are built. Other programs do not need them, and they change between releases.
type Parts struct {
	Ledger *blockchain.Ledger
	Reach  *reach.Reach
	Links  *link.Manager
	Wire   wire.Wire // wire.None without a plug-in, and until the node has started
}

// PartsOf returns the parts of n.
func PartsOf(n *Node) Parts {
	return Parts{Ledger: n.ledger, Reach: n.reach, Links: n.links, Wire: n.wire()}
}

// SetTunnel is how a tunnel tells the members that it runs on n. From then on the
// named interface is never advertised, and no connection goes to or comes from
// an address for which overlay, which must not block, reports true.
func SetTunnel(n *Node, name string, overlay func(netip.Addr) bool) {
	n.reach.SetTunnel(name, overlay)
	n.vpn.Store(true)
	n.record.Raise()
}

// SetGroups is how a tunnel tells the members which multicast and broadcast addresses it wants packets for.
func SetGroups(n *Node, groups []netip.Addr) {
	n.groups.Store(&groups)
	n.record.Raise()
}
