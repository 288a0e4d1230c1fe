package node

import (
	"cmp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/mudler/edgevpn/internal/order"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// These keep an invite short enough to paste into a terminal.
const (
	maxInviteMembers = 4
	maxInviteAddrs   = 4 // of each
)

// InviteAddrs returns addresses at which a newcomer is likely to find a member:
// this node's, and those of a few others, so that it need not stay on line. Ephemeral ones admit nobody.
func (n *Node) InviteAddrs() []string {
	own := make([]string, 0, len(n.ListenAddrs()))
	for _, text := range n.ListenAddrs() {
		at, _ := peer.SplitAddr(ma.StringCast(text))
		own = append(own, at.String())
	}
	picked := InviteAddrsOf(n.ID(), own)

	others := slices.DeleteFunc(n.Members(), func(m Member) bool { return !m.Live || n.guard.Terms(m.ID).Ephemeral() || n.guard.IsGuest(m.ID) })
	slices.SortStableFunc(others, func(a, b Member) int {
		return cmp.Or(order.Bools(b.Relay, a.Relay), order.Bools(b.Connected, a.Connected))
	})
	for _, m := range others[:min(len(others), maxInviteMembers-1)] {
		if entry, found := n.ledger.Lookup(protocol.NodesBucket, m.ID.String()); found {
			_, record, _ := n.decode(entry)
			picked = append(picked, InviteAddrsOf(m.ID, record.Addrs)...)
		}
	}
	return picked
}

// InviteAddrsOf picks among a member's addresses: public ones first, then IPv4.
// A circuit is of no use, since members relay only for members.
func InviteAddrsOf(id peer.ID, texts []string) (picked []string) {
	const longest = 100
	has := func(addr ma.Multiaddr, code int) bool { _, err := addr.ValueForProtocol(code); return err == nil }
	addrs := slices.DeleteFunc(reach.ParseAddrs(texts), func(addr ma.Multiaddr) bool {
		return has(addr, ma.P_CIRCUIT) || has(addr, ma.P_P2P) || reach.CheckDialable(addr) != nil || len(addr.String()) > longest
	})
	slices.SortStableFunc(addrs, func(a, b ma.Multiaddr) int {
		return cmp.Or(order.Bools(manet.IsPublicAddr(b), manet.IsPublicAddr(a)), order.Bools(has(b, ma.P_IP4), has(a, ma.P_IP4)))
	})
	for _, addr := range addrs[:min(len(addrs), maxInviteAddrs)] {
		picked = append(picked, addr.String()+"/p2p/"+id.String())
	}
	return picked
}
