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
	// A resolver is asked through the tunnel again after confirmAfter. While
	// it answers on neither side, the pause between two trials doubles.
	confirmAfter             = 30 * time.Second
	firstPause, longestPause = 2 * time.Second, 5 * time.Minute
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
	bootstrap func() []netip.Addr

	gateways []netip.Addr
	roles    map[netip.Addr]Role
	trials   map[netip.Addr]*trial
}

// trial finds out where a resolver is, if the network uses its address too. It may
// be a cloud's that a member's address happens to match, or that member on purpose.
type trial struct {
	inside  bool // it is asked through the tunnel
	settled bool // it has answered beside it
	due     time.Time
	pause   time.Duration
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
	roles := map[netip.Addr]Role{}
	for _, a := range n.resolvers.List() {
		roles[a] = Resolver
	}
	for _, a := range n.bootstrap() {
		roles[a] = Bootstrap
	}
	changed, n.roles = !maps.Equal(roles, n.roles), roles
	maps.DeleteFunc(n.trials, func(a netip.Addr, _ *trial) bool { return roles[a] != Resolver })
	return changed
}

// due reports whether try has something to do, although the ledger is as it was.
func (n *needs) due() bool {
	for a, role := range n.roles {
		if t := n.trials[a]; t != nil && !t.settled && time.Now().After(t.due) || t == nil && role == Resolver && n.device.BehindRouter(a) {
			return true
		}
	}
	return false
}

// lans returns the resolvers and bootstrap peers as networks of one address.
func (n *needs) lans() (lans LANs) {
	for _, a := range slices.SortedFunc(maps.Keys(n.roles), netip.Addr.Compare) {
		if t := n.trials[a]; t == nil || !t.inside {
			lans = append(lans, single(a, n.roles[a]))
		}
	}
	return lans
}

// spare tells the device of those among lans that it would take.
func (n *needs) spare(lans LANs, subnet netip.Prefix, used func(netip.Addr) bool) {
	var spared []platform.Spared
	for _, l := range lans {
		a := l.Prefix.Addr()
		if l.Role == "" || slices.ContainsFunc(spared, func(s platform.Spared) bool { return s.Addr == a }) {
			continue
		}
		if subnet.Contains(a) {
			spared = append(spared, platform.Spared{Addr: a, Shared: used(a) && n.roles[a] != Bootstrap})
		} else if t := n.trials[a]; t != nil && t.settled {
			spared = append(spared, platform.Spared{Addr: a, Shared: true})
		}
	}
	n.device.Spare(spared)
}

// try takes the trials that are due one step further, and reports whether lans or spare would now differ.
// Against a member the host has the first turn, and against a subnet that the user has accepted the second.
func (n *needs) try(ctx context.Context, subnet netip.Prefix, used func(netip.Addr) bool) (changed bool) {
	for a, role := range n.roles {
		routed := !subnet.Contains(a) && n.device.BehindRouter(a)
		t := n.trials[a]
		switch contested := role == Resolver && (routed || subnet.Contains(a) && used(a)); {
		case t != nil && t.settled, t == nil && !contested:
			continue
		case !contested:
			delete(n.trials, a)
			changed = true
			continue
		case t == nil:
			t = &trial{inside: routed}
			n.trials[a], changed = t, changed || routed
		}
		if !time.Now().Before(t.due) {
			changed = t.step(n.answers(ctx, a, t.inside)) || changed
		}
	}
	return changed && ctx.Err() == nil
}

// answers names the side to ask on, since the host's routes may be a step behind.
func (n *needs) answers(ctx context.Context, resolver netip.Addr, inside bool) bool {
	if inside {
		return platform.AnswersDNS(ctx, resolver, platform.SocketOptions{Interface: n.device.Interface()})
	}
	return platform.AnswersDNS(ctx, resolver, platform.SocketOptions{Marked: true})
}

func (t *trial) step(answered bool) (changed bool) {
	switch {
	case answered && t.inside:
		t.due, t.pause = time.Now().Add(confirmAfter), 0
		return false
	case answered:
		t.settled = true
	case t.inside:
		t.inside = false
	default:
		t.pause = min(max(2*t.pause, firstPause), longestPause)
		t.inside, t.due = true, time.Now().Add(t.pause)
	}
	return true
}
