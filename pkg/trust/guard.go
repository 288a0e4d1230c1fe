// Package trust decides, for one node, whom to deal with beyond the token: the
// members of a managed network, or the trust zone of an open one, and what
// each may reach. The node asks it about every link and every ledger entry;
// the tunnel and the services ask it about traffic.
package trust

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/peerguard"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// Options are a node's own choices.
type Options struct {
	// Inbound, unless it is empty, is all that members may reach on this node.
	Inbound []policy.Rule
	// PeerGuard turns the trust zone on. It is for open networks.
	PeerGuard *peerguard.Config
}

// Config describes the node that a Guard is for.
type Config struct {
	Options
	Network token.Network
	Key     crypto.PrivKey
	Name    string
	State   *state.Dir // nil remembers nothing
	Logger  *zap.Logger
}

// Links is what the guard needs of the node's links.
type Links interface {
	Links() []link.Info
	// Readmit closes the links of peers that Guard.Admit now refuses.
	Readmit()
}

// Guard is one node's judgement of its peers. It is safe for concurrent use.
type Guard struct {
	config Config
	token  atomic.Pointer[token.Network]
	fresh  bool // the node was given a later token than it had
	self   peer.ID
	open   *policy.Access // in an open network

	// At most one of these is set.
	managed *managed
	zone    *peerguard.Zone

	guest *guest // with managed, on a node that is a guest

	overruled bool // the ledger was to run in a weaker mode
	links     Links
	watchers  wake.Signal
	stop      func()
}

// New returns a guard that knows what the state directory does.
func New(c Config) (g *Guard, err error) {
	g = &Guard{stop: func() {}}
	if c.Network, g.fresh, err = latestToken(c.State, c.Network); err != nil {
		return nil, err
	}
	g.config = c
	g.token.Store(&c.Network)
	if g.self, err = peer.IDFromPrivateKey(c.Key); err != nil {
		return nil, err
	}
	g.open = &policy.Access{Self: policy.Member{ID: g.self}, Local: c.Inbound}
	switch {
	case c.Network.Managed() && c.PeerGuard != nil:
		return nil, errors.New("PeerGuard is for open networks, and this one is managed: drop --peerguard, and use `edgevpn invite`")
	case c.Network.Managed():
		if g.managed, err = openManaged(g); err == nil && c.Network.Guest {
			g.guest, err = openGuest(g.managed)
		}
	case c.PeerGuard != nil:
		g.zone = peerguard.New(*c.PeerGuard, c.Network.ID(), g.self, c.Logger)
	}
	return g, err
}

// Govern has the guard rule over the ledger that c is to open. That makes the
// ledger enforce ownership, because the other modes take an entry's word for who wrote it.
func (g *Guard) Govern(c *blockchain.Config) {
	switch {
	case g.guest != nil:
		c.KeepHosts, c.Permit = true, g.guest.permit
	case g.managed != nil:
		g.managed.govern(c)
	case g.zone != nil:
		c.Permit = g.zone.Permit
	default:
		return
	}
	g.overruled, c.Mode = c.Mode != blockchain.Enforce, blockchain.Enforce
}

// Start comes after Govern, and before the node has any link.
func (g *Guard) Start(ledger *blockchain.Ledger, links Links) {
	g.links = memberLinks{links}
	switch {
	case g.guest != nil:
		g.stop = wake.Go(context.Background(), func(ctx context.Context) { g.guest.run(ctx, ledger) })
	case g.managed != nil:
		g.stop = wake.Go(context.Background(), func(ctx context.Context) { g.managed.run(ctx, ledger) })
	case g.zone != nil:
		g.zone.Refresh(ledger)
		g.stop = wake.Go(context.Background(), func(ctx context.Context) { g.zone.Run(ctx, ledger, g.changed) })
	}
}

// Close stops the guard, and stores what it knows.
func (g *Guard) Close() error {
	g.stop()
	if g.managed == nil {
		return nil
	} else if g.guest != nil {
		return g.guest.save()
	}
	return g.managed.save()
}

// changed cuts off the peers that are no longer admitted, and tells the watchers.
func (g *Guard) changed() {
	g.links.Readmit()
	g.watchers.Raise()
}

// Watch signals when the guard's answers may have changed.
func (g *Guard) Watch() (changed <-chan struct{}, stop func()) { return g.watchers.Watch() }

// Guarded reports whether the token is not enough for a link with this node.
func (g *Guard) Guarded() bool { return g.managed != nil || g.zone != nil }

// Vet runs an admission exchange with a peer that has proved the token.
func (g *Guard) Vet(stream protocol.AdmissionStream, p peer.ID) error {
	switch {
	case g.managed != nil:
		return g.managed.vet(stream, p)
	case g.zone != nil:
		return g.zone.Vet(stream, p)
	}
	return peerguard.Decline(stream, p)
}

// Admit returns why a peer may not have a link now, or nil.
func (g *Guard) Admit(p peer.ID) error {
	switch {
	case g.guest != nil:
		return g.guest.admit(p)
	case g.managed != nil:
		return cmp.Or(g.managed.admitPeer(p), g.managed.checkFormat(p))
	case g.zone != nil:
		return g.zone.Admit(p)
	}
	return nil
}

// Restricts reports whether Access can ever deny anything.
func (g *Guard) Restricts() bool { return g.managed != nil || len(g.config.Inbound) > 0 }

// Access returns the rules for traffic. The pointer changes when they do.
func (g *Guard) Access() *policy.Access {
	if g.managed == nil {
		return g.open
	}
	return g.managed.view.Load().access
}

// Policy returns the policy in force. In an open network it is empty.
func (g *Guard) Policy() *policy.Policy {
	if g.managed == nil {
		return new(policy.Policy)
	}
	return g.managed.view.Load().policy
}

// MayRoute reports whether a member may offer a route. In an open network all may.
func (g *Guard) MayRoute(p peer.ID, network netip.Prefix) bool {
	return g.may(p, func(grants policy.Grants, m policy.Member) bool { return grants.MayRoute(m, network) })
}

// MayExit reports whether a member may offer an exit. In an open network all may.
func (g *Guard) MayExit(p peer.ID) bool { return g.may(p, policy.Grants.MayExit) }

// IsDefaultExit reports whether this node may send traffic out through a member that its user has not named. In an
// open network any will do. In a managed one an admin must have chosen it: under grants.exits, or else in a rule that
// says `egress: true` and is not for every member.
func (g *Guard) IsDefaultExit(p peer.ID) bool {
	access := g.Access()
	return g.may(p, func(grants policy.Grants, exit policy.Member) bool {
		if grants.Exits != nil {
			return grants.Exits.Has(exit)
		}
		return slices.ContainsFunc(access.Rules, func(r policy.Rule) bool {
			allowsAll := r.Packets && slices.Contains(r.Services, "*") && slices.Contains(r.Files, "*")
			return r.Egress && !allowsAll && !r.To.Any && r.To.Has(exit) && r.From.Has(access.Self)
		})
	})
}

func (g *Guard) may(p peer.ID, granted func(policy.Grants, policy.Member) bool) bool {
	if g.managed == nil {
		return true
	}
	v := g.managed.view.Load()
	m, isMember := v.access.Member(p)
	return isMember && granted(v.policy.Grants, m)
}

// Terms returns those of a member. In an open network they are empty.
func (g *Guard) Terms(p peer.ID) roster.Terms {
	if g.managed == nil {
		return roster.Terms{}
	}
	m, _ := g.managed.view.Load().roster.Member(p)
	return m.Terms
}

// Zone returns the trust zone, or nil without PeerGuard.
func (g *Guard) Zone() *peerguard.Zone { return g.zone }

// Warnings lists what keeps this node out, and what an admin must decide.
func (g *Guard) Warnings() (warnings []health.Warning) {
	switch {
	case g.guest != nil:
		warnings = g.guest.warnings()
	case g.managed != nil:
		warnings = g.managed.warnings()
	case g.zone != nil:
		warnings = g.zone.Warnings()
	}
	if g.overruled {
		warnings = append(warnings, health.Warning{Code: "ownership-enforced",
			Message: "a managed network and PeerGuard always enforce ownership, so --ownership has no effect: remove it"})
	}
	return warnings
}
