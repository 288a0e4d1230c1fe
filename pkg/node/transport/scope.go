package transport

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/internal/iprange"
)

// Scope is how far from its host an address can be used. A greater one is wider.
type Scope int

// The scopes.
const (
	NoScope Scope = iota // link-local, multicast and the like, which nobody is told or dials on another's word
	Loopback
	Private
	Public
)

// ScopeOf returns the scope of addr, or of its relay's address. A DNS name counts as public until it is resolved.
func ScopeOf(addr ma.Multiaddr) Scope {
	if len(addr) == 0 {
		return NoScope
	}
	switch addr[0].Code() {
	case ma.P_DNS, ma.P_DNS4, ma.P_DNS6, ma.P_DNSADDR, ma.P_P2P:
		return Public
	}
	at, _ := Endpoint(addr)
	return scopeOfIP(at.Addr())
}

func scopeOfIP(ip netip.Addr) Scope {
	switch class := iprange.Classify(ip); {
	case ip.IsLoopback():
		return Loopback
	case !ip.IsGlobalUnicast(), class == iprange.Loopback, class == iprange.LinkLocal:
		return NoScope
	case iprange.IsPublic(ip):
		return Public
	}
	return Private
}

// Filter returns the addresses that may be told to, or taken from, a stranger
// whose own address has this scope: those of the same scope or a wider one.
func (s Scope) Filter(addrs []ma.Multiaddr) []ma.Multiaddr {
	least := s
	if s == NoScope { // a neighbour on the link
		least = Private
	}
	return ma.FilterAddrs(addrs, func(addr ma.Multiaddr) bool { return ScopeOf(addr) >= least })
}

// gater refuses forbidden addresses, and notes the host's first connection with
// a public one. From then on strangers may be listening and naming addresses.
type gater struct {
	Forbidden
	exposed atomic.Bool
	expose  func() error // sets exposed, and waits for identify
	closing atomic.Bool
}

func newGater(forbidden Forbidden, bus identifyBus) *gater {
	g := &gater{Forbidden: forbidden}
	g.expose = sync.OnceValue(func() error {
		g.exposed.Store(true)
		return bus.relist()
	})
	return g
}

// InterceptAddrDial also refuses every address once the host is closing. The swarm does not wait for
// a dial that is just starting, which panics if it finds the transport of an allowed address gone.
func (g *gater) InterceptAddrDial(p peer.ID, addr ma.Multiaddr) bool {
	return g.Forbidden.InterceptAddrDial(p, addr) && !g.closing.Load()
}

// InterceptUpgraded holds the first public connections back until identify,
// which tells every peer the same, has stopped listing private addresses.
func (g *gater) InterceptUpgraded(c network.Conn) (bool, control.DisconnectReason) {
	return ScopeOf(c.RemoteMultiaddr()) != Public || g.expose() == nil, 0
}

// filter leaves only the public addresses, once the host has had a public connection.
func (g *gater) filter(addrs []ma.Multiaddr) []ma.Multiaddr {
	if !g.exposed.Load() {
		return addrs
	}
	return Public.Filter(addrs)
}

// hearsayResolver resolves the names that strangers give, which could otherwise lead into the LAN.
type hearsayResolver struct {
	names network.MultiaddrDNSResolver
	gater *gater
}

func (r hearsayResolver) ResolveDNSAddr(ctx context.Context, p peer.ID, name ma.Multiaddr, depth, limit int) ([]ma.Multiaddr, error) {
	addrs, err := r.names.ResolveDNSAddr(ctx, p, name, depth, limit)
	return r.gater.filter(addrs), err
}

func (r hearsayResolver) ResolveDNSComponent(ctx context.Context, name ma.Multiaddr, limit int) ([]ma.Multiaddr, error) {
	addrs, err := r.names.ResolveDNSComponent(ctx, name, limit)
	return r.gater.filter(addrs), err
}
