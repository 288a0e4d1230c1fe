package reach

import (
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

// A dial races all routes, each after its delay. A route starts sooner if all
// before it have failed, and never if one before it succeeds.
const (
	delayFar       = 20 * time.Millisecond  // the LAN goes first
	delayTCP       = 250 * time.Millisecond // added to an address's own delay
	delayWebSocket = 400 * time.Millisecond // likewise

	// givenFactor stretches both for a bootstrap peer that we have not met. Every
	// newcomer dials it, so it is often slow, and no handshake has been timed yet.
	givenFactor = 4

	delayCircuit     = 60 * time.Millisecond  // to a peer that is behind a NAT
	delayLastCircuit = 500 * time.Millisecond // to one that should answer directly
	delayNextCircuit = 200 * time.Millisecond

	// delayUnlikely is for the outside address of a peer behind a NAT, where an
	// uninvited packet can spoil a later punch, and for its inside address, which
	// seen from here is most likely some other host's.
	delayUnlikely = 1500 * time.Millisecond
)

// routesToDial is routes for a dial that is about to be made.
func (r *Reach) routesToDial(p peer.ID) []transport.Route {
	r.addressBook.touch(p)
	return r.routes(p)
}

func (r *Reach) routes(p peer.ID) []transport.Route {
	c := r.addressBook.get(p)
	listed := slices.DeleteFunc(slices.Clone(c.Addrs), func(addr ma.Multiaddr) bool {
		// A member's choice of an outside relay must not make us dial a stranger.
		relay, at := transport.RelayOf(addr)
		return len(at) > 0 && !r.addressBook.public && len(r.addressBook.get(relay).given) == 0 && len(r.host.Peerstore().Addrs(relay)) == 0
	})
	hearsay := slices.Concat(listed, c.worked, c.heard)
	if len(hearsay)+len(c.given) == 0 {
		hearsay = r.host.Peerstore().Addrs(p) // of a DHT server or a relay
	}
	return r.reachability.Load().plan(p, c, hearsay)
}

// plan turns what is known of a peer into routes.
func (p *reachability) plan(to peer.ID, c contact, hearsay []ma.Multiaddr) []transport.Route {
	var direct, circuits []ma.Multiaddr
	for _, addr := range hearsay {
		if transport.KindOf(addr) == transport.Circuit {
			circuits = append(circuits, addr)
		} else if p.mayDial(addr) && !ma.Contains(c.given, addr) && !ma.Contains(direct, addr) {
			direct = append(direct, addr)
		}
	}
	hidden := len(circuits) > 0 && !c.Relay && len(c.given) == 0
	elsewhere := p.isElsewhere(direct)

	var routes []transport.Route
	for _, addr := range c.given {
		delay := delayOfKind(addr)
		if !c.member {
			delay *= givenFactor
		}
		routes = append(routes, transport.Route{Addr: addr, Delay: delay})
	}
	for _, addr := range direct {
		at, isIP := transport.Endpoint(addr)
		delay := delayFar
		switch ip := at.Addr(); {
		case !isIP:
		case ip.IsLoopback() || p.host.Near(ip) && (!elsewhere || iprange.IsPublic(ip) || ma.Contains(c.worked, addr)):
			delay = 0
		case iprange.IsPublic(ip) && hidden && ip.Is4(),
			!iprange.IsPublic(ip) && elsewhere && !ma.Contains(c.worked, addr):
			delay = delayUnlikely
		}
		routes = append(routes, transport.Route{Addr: addr, Delay: delay + delayOfKind(addr), Hearsay: !ma.Contains(c.Addrs, addr)})
	}

	delay := delayLastCircuit
	if hidden && !slices.ContainsFunc(routes, func(r transport.Route) bool { return r.Delay == 0 }) {
		delay = delayCircuit
	}
	// A member may also be at one of our own relays, without saying so.
	for _, own := range p.circuits {
		if _, at := transport.RelayOf(own); len(at) == 0 && c.member {
			circuits = append(circuits, own)
		}
	}
	for _, addr := range union(circuits) {
		if relay, at := transport.RelayOf(addr); relay != to && relay != "" && (len(at) == 0 || p.mayDial(at)) {
			routes = append(routes, transport.Route{Addr: addr, Delay: delay})
			delay += delayNextCircuit
		}
	}
	return routes
}

func delayOfKind(addr ma.Multiaddr) time.Duration {
	switch transport.KindOf(addr) {
	case transport.TCP:
		return delayTCP
	case transport.WebSocket:
		return delayWebSocket
	default:
		return 0
	}
}

// isElsewhere reports whether a peer has public IPv4 addresses, and none is ours.
func (p *reachability) isElsewhere(addrs []ma.Multiaddr) (elsewhere bool) {
	for _, addr := range addrs {
		if at, _ := transport.Endpoint(addr); at.Addr().Is4() && iprange.IsPublic(at.Addr()) {
			if p.sharesNAT(at.Addr()) {
				return false
			}
			elsewhere = true
		}
	}
	return elsewhere && (len(p.seen.endpoints) > 0 || iprange.IsPublic(p.host.Route4.Source))
}

// mayDial refuses the addresses to which another's word should not send us:
// our own, link-local ones, and loopback unless that is where we live.
func (p *reachability) mayDial(addr ma.Multiaddr) bool {
	at, isIP := transport.Endpoint(addr)
	switch {
	case !isIP:
		return len(addr) > 0 && addr[0].Code() != ma.P_IP6ZONE
	case ma.Contains(p.local, addr):
		return false
	case at.Addr().IsLoopback():
		return slices.ContainsFunc(endpointsOf(p.local), func(own netip.AddrPort) bool { return own.Addr().IsLoopback() })
	}
	return at.Addr().IsGlobalUnicast() && at.Port() != 0
}

// mayBeOwn reports whether addr could lead to this very node.
func (p *reachability) mayBeOwn(addr ma.Multiaddr) bool {
	at, isIP := transport.Endpoint(addr)
	return !isIP || at.Addr().IsLoopback() || p.sharesNAT(at.Addr()) || ma.Contains(p.open, addr)
}
