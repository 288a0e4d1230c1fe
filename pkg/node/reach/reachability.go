package reach

import (
	"net/netip"
	"reflect"
	"slices"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/discovery/portmap"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

const (
	// maxLocalIPs is how many of the host's addresses are advertised.
	maxLocalIPs = 8
	// maxAddrs is how many addresses of one source are kept for a peer.
	maxAddrs = 32
)

// reachability is where this node is to be found. It is replaced, never changed.
type reachability struct {
	host     platform.Underlay
	moves    int // how often host has been replaced
	seen     outside
	mapping  portmap.Mapping
	circuits []ma.Multiaddr // through the relays that hold a reservation for us
	public   []ma.Multiaddr // circuits that name their relay's address, and so serve a newcomer
	proved   bool           // a member reached us from outside, uninvited
	waited   bool           // for a relay, since we first learned our outside address

	// The rest follows from the above and the configuration.
	local  []ma.Multiaddr // on the host's own addresses
	open   []ma.Multiaddr // announced and mapped
	direct []ma.Multiaddr // all but circuits, the surest first
}

// updateReachability applies change to a copy, and publishes that if it differs.
func (r *Reach) updateReachability(change func(*reachability)) {
	r.reachabilityMu.Lock()
	defer r.reachabilityMu.Unlock()
	before := r.reachability.Load()
	p := *before
	change(&p)
	if !reflect.DeepEqual(&p, before) {
		p.derive(r.ports, r.config.Announce)
		r.reachability.Store(&p)
		r.changed.Raise()
	}
}

func (p *reachability) derive(listening ports, announced []ma.Multiaddr) {
	ips := listening.named()
	for _, subnet := range p.host.Subnets[:min(len(p.host.Subnets), maxLocalIPs)] {
		ips = appendNew(ips, subnet.Addr())
	}
	if len(ips) == 0 {
		ips = append(ips, netip.AddrFrom4([4]byte{127, 0, 0, 1})) // other processes here are all that we can meet
	}
	p.local, p.open = nil, slices.Clone(announced)
	for _, ip := range ips {
		p.local = append(p.local, listening.addrsOn(ip)...)
	}
	if p.mapping.UDP.IsValid() {
		p.open = append(p.open, transport.Addr(transport.QUIC, p.mapping.UDP))
	}
	if p.mapping.TCP.IsValid() {
		p.open = append(p.open, transport.Addr(transport.TCP, p.mapping.TCP))
	}
	var seen []ma.Multiaddr
	for _, at := range p.seen.endpoints {
		seen = append(seen, transport.Addr(transport.QUIC, at))
		// A cloud host's NAT forwards every port, TCP included.
		for _, addr := range listening.translated(p.host.Route4.Source, at.Addr()) {
			if p.proved && transport.KindOf(addr) != transport.QUIC {
				seen = append(seen, addr)
			}
		}
	}
	p.direct = union(p.open, seen, p.local)
}

// reachable reports whether a node anywhere can likely dial this one.
func (p *reachability) reachable() bool {
	return p.proved || slices.ContainsFunc(p.open, leadsOutside) || slices.ContainsFunc(p.local, func(addr ma.Multiaddr) bool {
		// Most hosts with a public IPv6 address are behind a router's firewall.
		return leadsOutside(addr) && (addr[0].Code() == ma.P_IP4 || !p.host.Route4.Source.IsValid())
	})
}

// waysIn returns the addresses at which a newcomer anywhere can likely dial this node, or a relay of it.
func (p *reachability) waysIn() []ma.Multiaddr {
	if p.reachable() {
		return slices.Concat(ma.FilterAddrs(p.direct, leadsOutside), p.public)
	}
	return p.public
}

// leadsOutside reports whether addr has a public IP address, or a DNS name.
func leadsOutside(addr ma.Multiaddr) bool {
	at, isIP := transport.Endpoint(addr)
	return !isIP || iprange.IsPublic(at.Addr())
}

// sharesNAT reports whether ip is this host's or its NAT's.
func (p *reachability) sharesNAT(ip netip.Addr) bool {
	return p.host.Has(ip) || p.mapping.UDP.Addr() == ip ||
		slices.ContainsFunc(p.seen.endpoints, func(at netip.AddrPort) bool { return at.Addr() == ip })
}

// union joins lists without repeats, up to maxAddrs.
func union(lists ...[]ma.Multiaddr) (all []ma.Multiaddr) {
	for _, addr := range slices.Concat(lists...) {
		if len(all) < maxAddrs && !ma.Contains(all, addr) {
			all = append(all, addr)
		}
	}
	return all
}

func sameAddrs(a, b []ma.Multiaddr) bool { return slices.EqualFunc(a, b, ma.Multiaddr.Equal) }

// endpointsOf returns the UDP endpoints among addrs.
func endpointsOf(addrs []ma.Multiaddr) (endpoints []netip.AddrPort) {
	for _, addr := range addrs {
		if at, ok := transport.Endpoint(addr); ok && transport.KindOf(addr) == transport.QUIC {
			endpoints = appendNew(endpoints, at)
		}
	}
	return endpoints
}

// Advert is what a node tells the other members about reaching it.
type Advert struct {
	Addrs []ma.Multiaddr
	Relay bool // it is willing to relay, and likely reachable
}

// Advert returns this node's.
func (r *Reach) Advert() Advert {
	p := r.reachability.Load()
	return Advert{p.advertised(), r.config.Relay && p.reachable()}
}

// awaitsCircuit reports whether our outside address is held back until a circuit can go with it. Without
// one, members dial that address at once, and an uninvited packet can spoil a punch.
func (p *reachability) awaitsCircuit() bool {
	return len(p.circuits) == 0 && !p.waited && !p.reachable()
}

// published returns the direct addresses that others may know now.
func (p *reachability) published() []ma.Multiaddr {
	if p.awaitsCircuit() {
		return union(p.open, p.local)
	}
	return slices.Clone(p.direct)
}

func (p *reachability) advertised() []ma.Multiaddr {
	direct := p.published()
	return slices.Concat(direct[:min(len(direct), maxAddrs-len(p.circuits))], p.circuits)
}

// publicAddrs returns what the DHT, and so anybody, may know. In a network's
// own DHT they include private ones, which only servers at private addresses are told.
func (r *Reach) publicAddrs() []ma.Multiaddr {
	if r.config.DHT == nil {
		return nil
	}
	p := r.reachability.Load()
	addrs := p.published()
	if len(r.config.Announce) > 0 {
		addrs = slices.Clone(r.config.Announce)
	}
	if addrs = append(addrs, p.public...); r.addressBook.public {
		return transport.Public.Filter(addrs)
	}
	return addrs
}

// ListenAddrs returns the addresses that another node can take as its
// bootstrap peer: announced, mapped and local ones, with the peer ID.
func (r *Reach) ListenAddrs() (addrs []string) {
	p := r.reachability.Load()
	for _, addr := range union(p.open, p.local) {
		addrs = append(addrs, addr.String()+"/p2p/"+r.id.String())
	}
	return addrs
}

// UDPEndpoints returns where the UDP port may be reached: announced, mapped,
// observed and local endpoints.
func (r *Reach) UDPEndpoints() []netip.AddrPort { return endpointsOf(r.reachability.Load().direct) }
