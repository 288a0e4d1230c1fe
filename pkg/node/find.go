package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
)

// Named reports whether the node was given its name, and did not just take the host's.
func (n *Node) Named() bool { return !n.config.unnamed }

// UseDNS has Finder know the names that current returns.
func (n *Node) UseDNS(current func() trust.DNS) { n.dns.Store(&current) }

// Finder returns what finds members by all that the node knows of them now.
func (n *Node) Finder() *trust.Finder {
	f := &trust.Finder{Claims: n.Claims()}
	f.Directory, _ = n.guard.Directory() // an open network has none, and neither has a guest
	if current := n.dns.Load(); current != nil {
		f.DNS = (*current)()
	}
	return f
}

// FindMember returns the member that a word stands for, as trust.Finder.Find does for
// trust.ToGrant. Whatever gives a member a right, or traffic, must ask here.
func (n *Node) FindMember(word string) (peer.ID, error) {
	if id, err := peer.Decode(strings.TrimSpace(word)); err == nil {
		return id, nil
	}
	f := n.Finder()
	l, err := f.Find(word, trust.ToGrant)
	if err == nil && f.Directory != nil && l.Membership != trust.Admitted {
		return "", fmt.Errorf("%.64q stands for %s, which is %s: name a member", word, l.ID, cmp.Or(l.Membership, "not admitted"))
	}
	return l.ID, err
}

// AwaitMember is FindMember, but waits the few seconds that a new claim takes to settle.
func (n *Node) AwaitMember(word string) (peer.ID, error) {
	for deadline := time.Now().Add(2 * replica.SettleWindow); ; time.Sleep(replica.TickInterval) {
		if id, err := n.FindMember(word); !errors.Is(err, trust.ErrUnsettled) || time.Now().After(deadline) {
			return id, err
		}
	}
}

// Claims returns what this node and each other member or device calls itself and holds, by ID.
func (n *Node) Claims() []types.Claims {
	byID := map[peer.ID]*types.Claims{}
	of := func(id peer.ID) *types.Claims {
		if byID[id] == nil {
			byID[id] = &types.Claims{ID: types.PeerID(id)}
		}
		return byID[id]
	}
	for _, m := range append(n.Members(), Member{ID: n.ID(), Name: n.Name()}) {
		of(m.ID).Names = []string{m.Name}
	}
	for _, r := range n.ledger.Holdings(protocol.NamesBucket) {
		c := of(policy.DeviceIn(r.Value).Or(r.Owner))
		c.Labels = append(c.Labels, r.Key)
		if _, settled := n.ledger.Holder(protocol.NamesBucket, r.Key); !settled && r.Owner != n.ID() {
			c.Unsettled = append(c.Unsettled, r.Key)
		}
	}
	for _, r := range n.ledger.Bucket(protocol.MachinesBucket) {
		if address, err := netip.ParseAddr(r.Key); err == nil {
			c := of(policy.DeviceIn(r.Value).Or(r.Owner))
			c.Addresses = append(c.Addresses, address)
		}
	}
	all, network := make([]types.Claims, 0, len(byID)), n.Network().ID()
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		byID[id].Addresses = append(byID[id].Addresses, protocol.DerivedAddress(network, []byte(id)))
		all = append(all, *byID[id])
	}
	return all
}
