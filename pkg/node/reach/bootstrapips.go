package reach

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// given returns the addresses of the bootstrap peers and inviters, other than this node.
func (r *Reach) given() (addrs []ma.Multiaddr) {
	for _, addr := range slices.Concat(r.config.Bootstrap, r.config.Inviters) {
		if at, id := peer.SplitAddr(addr); id != r.id {
			addrs = append(addrs, at)
		}
	}
	return addrs
}

// noteResolved remembers where the name of a bootstrap peer leads. A member's name leads into the tunnel.
func (r *Reach) noteResolved(name ma.Multiaddr, routes []transport.Route) {
	if len(routes) > 0 && ma.Contains(r.given(), name) && !strings.Contains(name[0].Value(), protocol.Domain) {
		r.resolved.Store(name.String(), routes)
	}
}

// BootstrapEndpoints returns the addresses of the bootstrap peers that were given, and those that their names last had.
func (r *Reach) BootstrapEndpoints() (all []netip.AddrPort) {
	for _, addr := range r.given() {
		known, _ := r.resolved.Load(addr.String())
		routes, _ := known.([]transport.Route)
		for _, route := range append([]transport.Route{{Addr: addr}}, routes...) {
			if at, isIP := transport.Endpoint(route.Addr); isIP {
				all = appendNew(all, at)
			}
		}
	}
	return all
}
