package vpn

import (
	"net/netip"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Owner returns the live member whose own overlay address addr is, which may be
// this node. Packets from that address are taken from no other member.
func (v *VPN) Owner(addr netip.Addr) (peer.ID, bool) {
	t := v.routes.Load()
	if r := t.owners[addr]; r != nil {
		return r.id, true
	}
	if addr.IsValid() && t.isOwn(addr) {
		return v.node.ID(), true
	}
	return "", false
}
