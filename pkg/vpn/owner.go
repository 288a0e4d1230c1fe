package vpn

import (
	"net/netip"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Owner returns the live member whose own overlay address addr is, which may be
// this node or a WireGuard device. Packets from that address are taken from no other member.
func (v *VPN) Owner(addr netip.Addr) (peer.ID, bool) {
	t := v.routes.Load()
	if r := t.owners[addr]; r != nil {
		return t.memberAt(addr, r), true
	}
	if d := t.ownDevices[addr]; d != nil {
		return d.id, true
	}
	if addr.IsValid() && t.isOwn(addr) {
		return v.node.ID(), true
	}
	return "", false
}

// NextHop returns the member that packets for addr are sent to: its owner, a device's gateway, a router or an exit.
func (v *VPN) NextHop(addr netip.Addr) (peer.ID, bool) {
	t := v.routes.Load()
	if r := t.lookup(addr); r != nil {
		return r.id, true
	}
	return v.node.ID(), t.isOwn(addr) || t.ownDevices[addr] != nil
}

// Takes reports whether members' packets for addr end here, or are passed on to a device or a network.
func (v *VPN) Takes(addr netip.Addr) bool {
	t := v.routes.Load()
	return t.accepts(addr) || t.ownDevices[addr] != nil
}
