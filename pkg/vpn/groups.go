package vpn

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Each member lists its groups in its entry in the nodes bucket. A broadcast address counts as a group that all have joined.

const (
	// joinSettle lets the joins of a program that starts share one write.
	joinSettle = 50 * time.Millisecond
	// joinRecheck finds the joins that the host does not report, as when its firewall drops IGMP.
	joinRecheck = 5 * time.Second
	// These are below the limits on the whole entry, so that a new address need not wait for a host that keeps joining and leaving.
	announceEvery, announceBurst = 6 * time.Second, 10
)

// groupRoutes is the part of the routes that says who else has joined what.
type groupRoutes struct {
	groups    map[netip.Addr]*group
	broadcast netip.Addr // of the node's subnet, if it has one
}

type group struct {
	members []*remote
	rate    *rate.Limiter // passes from each table to the next
}

// ownGroups is what the host has joined. It is never changed.
type ownGroups struct {
	announced []netip.Addr // sorted
	leftOut   int
}

func limitedBroadcast() netip.Addr { return netip.AddrFrom4([4]byte{255, 255, 255, 255}) }

// broadcastOf returns a subnet's broadcast address, or the zero address.
func broadcastOf(subnet netip.Prefix) netip.Addr {
	if !subnet.Addr().Is4() || subnet.Bits() > 30 {
		return netip.Addr{}
	}
	addr := subnet.Addr().As4()
	binary.BigEndian.PutUint32(addr[:], binary.BigEndian.Uint32(addr[:])|^uint32(0)>>subnet.Bits())
	return netip.AddrFrom4(addr)
}

func (t *groupRoutes) isGroup(addr netip.Addr) bool {
	return addr.IsMulticast() && !addr.Is4In6() || addr == t.broadcast || addr == limitedBroadcast()
}

// addGroups reads what the live members have joined.
func (v *VPN) addGroups(t *routes, live map[peer.ID]bool) {
	if v.multicast == nil {
		return
	}
	before := v.routes.Load().groups
	t.groups, t.broadcast = map[netip.Addr]*group{}, broadcastOf(t.own[0])
	for entry, record := range v.multicast.records.All(v.ledger.Live(protocol.NodesBucket)) {
		if record == nil || record.Stopped || len(record.Groups) == 0 {
			continue
		}
		if id, err := protocol.ParseID(entry.Key); err == nil && live[id] {
			t.join(v.remotes.get(v.network, id), record.Groups, before)
		}
	}
}

func (t *groupRoutes) join(r *remote, groups []netip.Addr, before map[netip.Addr]*group) {
	for i, addr := range groups[:min(len(groups), protocol.MaxGroups)] {
		if !addr.IsValid() || addr.Zone() != "" || !t.isGroup(addr) || slices.Contains(groups[:i], addr) {
			continue
		}
		g := t.groups[addr]
		if g == nil {
			g = &group{rate: perSecond(rateToGroup)}
			if old := before[addr]; old != nil {
				g.rate = old.rate
			}
			t.groups[addr] = g
		}
		g.members = append(g.members, r)
	}
}

// followJoins keeps the members told of the host's groups. The kernel's list is the truth, and its reports say when to look.
func (v *VPN) followJoins() {
	m, writes := v.multicast, rate.NewLimiter(rate.Every(announceEvery), announceBurst)
	readdressed, stop := v.readdressed.Watch()
	defer stop()
	for {
		wait := joinRecheck
		switch next, err := v.readOwnGroups(); {
		case err != nil: // the interface is being made again
			v.log.Debug("cannot read the interface's multicast groups", zap.Error(err))
		case slices.Equal(next.announced, m.own.Load().announced):
			m.own.Store(next)
		case writes.Allow():
			m.own.Store(next)
			node.SetGroups(v.node, next.announced)
		default:
			wait = time.Duration((1 - writes.Tokens()) * float64(announceEvery))
		}
		select {
		case <-m.reported:
		case <-readdressed:
		case <-time.After(wait):
		case <-v.ctx.Done():
		}
		select {
		case <-time.After(joinSettle):
		case <-v.ctx.Done():
			return
		}
	}
}

func (v *VPN) readOwnGroups() (*ownGroups, error) {
	read := v.config.joined
	if read == nil {
		read = v.hostGroups
	}
	joined, err := read()
	return chooseGroups(joined, v.routes.Load().own[0], v.multicast.own.Load().announced), err
}

func (v *VPN) hostGroups() (groups []netip.Addr, err error) {
	i, err := net.InterfaceByName(v.config.InterfaceName)
	if err != nil {
		return nil, err
	}
	addrs, err := i.MulticastAddrs()
	for _, a := range addrs {
		if addr, err := netip.ParseAddr(a.String()); err == nil {
			groups = append(groups, addr)
		}
	}
	return groups, err
}

// chooseGroups adds the broadcast addresses, and keeps to the limit. A group that has been announced keeps its place.
func chooseGroups(joined []netip.Addr, subnet netip.Prefix, announced []netip.Addr) *ownGroups {
	kept, added := []netip.Addr{limitedBroadcast()}, []netip.Addr(nil)
	if broadcast := broadcastOf(subnet); broadcast.IsValid() {
		kept = append(kept, broadcast)
	}
	for _, addr := range slices.Compact(slices.SortedFunc(slices.Values(joined), netip.Addr.Compare)) {
		switch {
		case addr.IsInterfaceLocalMulticast():
		case slices.Contains(announced, addr):
			kept = append(kept, addr)
		default:
			added = append(added, addr)
		}
	}
	all := slices.Concat(kept, added)
	count := min(len(all), protocol.MaxGroups)
	return &ownGroups{slices.SortedFunc(slices.Values(all[:count]), netip.Addr.Compare), len(all) - count}
}

// Groups lists the multicast and broadcast addresses that this node or another member has joined. It is empty unless multicast is on.
func (v *VPN) Groups() (all []types.Group) {
	if v.multicast == nil {
		return nil
	}
	members := map[netip.Addr][]types.PeerID{}
	for _, addr := range v.multicast.own.Load().announced {
		members[addr] = []types.PeerID{types.PeerID(v.node.ID())}
	}
	for addr, g := range v.routes.Load().groups {
		for _, r := range g.members {
			members[addr] = append(members[addr], types.PeerID(r.id))
		}
	}
	for _, addr := range slices.SortedFunc(maps.Keys(members), netip.Addr.Compare) {
		all = append(all, types.Group{Address: addr, Members: members[addr]})
	}
	return all
}

func (v *VPN) groupWarnings() []health.Warning {
	if v.multicast == nil || v.multicast.own.Load().leftOut == 0 {
		return nil
	}
	return []health.Warning{{
		Code: "group-limit",
		Message: fmt.Sprintf("a member can have %d multicast groups, so %d more get no packets: `ip maddr show dev %s` lists them; have a program leave some",
			protocol.MaxGroups, v.multicast.own.Load().leftOut, v.config.InterfaceName),
	}}
}
