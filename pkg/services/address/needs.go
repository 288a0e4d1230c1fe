package address

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/mudler/edgevpn/internal/platform"
)

const (
	// needsInterval is how often the resolvers are read, since no notice tells of their change.
	needsInterval = time.Second
	// The pause between two trials doubles.
	firstPause, longestPause = 2 * time.Second, time.Minute
)

// Role says what the host needs an address for.
type Role string

// The roles, as messages name them.
const (
	Resolver  Role = "resolver"
	Gateway   Role = "gateway"
	Bootstrap Role = "bootstrap peer"
)

// hostDevice is a Device that takes addresses from the host.
type hostDevice interface {
	Device
	Spare([]platform.Spared)
	BehindRouter(netip.Addr) bool
}

// needs knows the single addresses that the host must go on reaching beside the tunnel.
type needs struct {
	device    hostDevice
	resolvers *platform.Resolvers
	inTunnel  []netip.Addr // the resolvers that the user has said are not among them
	bootstrap func() []netip.AddrPort

	gateways []netip.Addr
	peers    []netip.AddrPort
	roles    map[netip.Addr]Role
	trials   map[netip.Addr]trial
}

// trial finds out whether a resolver in a subnet that the user accepts is the host's own.
// What answers through the tunnel has no say in that, since a member can arrange it.
type trial struct {
	answered bool // beside the tunnel
	due      time.Time
	pause    time.Duration
}

// setGateways starts the trials afresh on another network.
func (n *needs) setGateways(lans LANs) {
	var gateways []netip.Addr
	for _, l := range lans {
		if l.Role == Gateway {
			gateways = append(gateways, l.Prefix.Addr())
		}
	}
	if !slices.Equal(gateways, n.gateways) {
		n.gateways = gateways
		clear(n.trials)
	}
}

// read reports whether the resolvers or the bootstrap peers have changed.
func (n *needs) read() (changed bool) {
	roles, peers := map[netip.Addr]Role{}, n.bootstrap()
	for _, peer := range peers {
		roles[peer.Addr()] = Bootstrap
	}
	for _, a := range n.resolvers.List() {
		if !slices.Contains(n.inTunnel, a) {
			roles[a] = Resolver
		}
	}
	changed = !maps.Equal(roles, n.roles) || !slices.Equal(peers, n.peers)
	n.roles, n.peers = roles, peers
	maps.DeleteFunc(n.trials, func(a netip.Addr, _ trial) bool { return roles[a] != Resolver })
	return changed
}

// lans returns the resolvers and bootstrap peers as networks of one address.
func (n *needs) lans() (lans LANs) {
	for _, a := range slices.SortedFunc(maps.Keys(n.roles), netip.Addr.Compare) {
		lans = append(lans, single(a, n.roles[a]))
	}
	return lans
}

// spare tells the device of those among lans that it would take.
func (n *needs) spare(lans LANs, subnet netip.Prefix, used func(netip.Addr) bool) {
	var spared []platform.Spared
	add := func(s platform.Spared) {
		if !slices.Contains(spared, s) {
			spared = append(spared, s)
		}
	}
	for _, l := range lans {
		if a := l.Prefix.Addr(); l.Role != "" && subnet.Contains(a) {
			add(platform.Spared{Addr: a, Shared: used(a)})
		} else if l.Role == Resolver && n.trials[a].answered {
			add(platform.Spared{Addr: a, Shared: true, Routed: true})
		}
	}
	for _, peer := range n.peers {
		if a := peer.Addr(); subnet.Contains(a) && used(a) {
			add(platform.Spared{Addr: a, Shared: true, Port: peer.Port()})
		}
	}
	n.device.Spare(spared)
}

// due returns the resolvers whose trial is due.
func (n *needs) due(subnet netip.Prefix) (due []netip.Addr) {
	for a, role := range n.roles {
		if t := n.trials[a]; role == Resolver && !t.answered && time.Now().After(t.due) && !subnet.Contains(a) && n.device.BehindRouter(a) {
			due = append(due, a)
		}
	}
	return due
}

// try asks those beside the tunnel, and returns the ones that have answered.
func (n *needs) try(ctx context.Context, subnet netip.Prefix) (answered []netip.Addr) {
	for _, a := range n.due(subnet) {
		t := n.trials[a]
		if t.answered = platform.AnswersDNS(ctx, a); t.answered {
			answered = append(answered, a)
		}
		t.pause = min(max(2*t.pause, firstPause), longestPause)
		t.due = time.Now().Add(t.pause)
		n.trials[a] = t
	}
	return answered
}
