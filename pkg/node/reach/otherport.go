package reach

import (
	"cmp"
	"context"
	"net/netip"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/discovery/portmap"
)

// Whereabouts is where the host is, for a service with a port of its own whose clients cannot punch holes.
type Whereabouts struct {
	// Announced is the name or the address that the user has given for the host, or "".
	Announced string
	// Local is the address by which it reaches others, in IPv4 if it has that.
	Local netip.Addr
	// Seen is the public address of that family at which peers see it, if any does.
	Seen netip.Addr
	// Forwarded says that a member has reached the node's own port there, uninvited.
	Forwarded bool
}

// Whereabouts returns the host's.
func (r *Reach) Whereabouts() (w Whereabouts) {
	p := r.reachability.Load()
	w.Local = cmp.Or(p.host.Route4.Source, p.host.Route6.Source)
	if !w.Local.IsValid() && len(p.host.Subnets) > 0 {
		w.Local = p.host.Subnets[0].Addr()
	}
	for _, addr := range ma.FilterAddrs(r.config.Announce, leadsOutside) {
		w.Announced = cmp.Or(w.Announced, addr[0].Value())
	}
	for _, at := range p.seen.endpoints {
		if iprange.IsPublic(at.Addr()) && at.Addr().Is4() == w.Local.Is4() {
			w.Seen, w.Forwarded = cmp.Or(w.Seen, at.Addr()), p.proved
		}
	}
	return w
}

// MapUDP keeps a further port forwarded by whichever router the host has, until ctx ends.
// It reports where after each try, or the zero AddrPort, and does so at once if there is nobody to ask.
func (r *Reach) MapUDP(ctx context.Context, port uint16, report func(netip.AddrPort)) {
	changed, unwatch := r.moved.Watch()
	defer unwatch()
	for ctx.Err() == nil {
		route := r.reachability.Load().host.Route4
		stop := wake.Go(ctx, func(ctx context.Context) {
			if !r.config.PortMapping || !route.Gateway.IsValid() || iprange.IsPublic(route.Source) {
				report(netip.AddrPort{})
				return
			}
			moved, stop := r.moved.Watch()
			defer stop()
			request := portmap.Request{Gateway: route.Gateway, Local: route.Source, UDP: port, Nonce: r.mappingNonce(route.Gateway)}
			first := true
			portmap.Keep(ctx, request, moved, func(m portmap.Mapping, _ error) {
				// A router that has mapped the node's own port may only have been busy, and is soon asked again.
				if m.UDP.IsValid() || !first || !r.reachability.Load().mapping.UDP.IsValid() {
					report(m.UDP)
				}
				first = false
			})
		})
		for same := true; same; {
			same = wake.Wait(ctx, changed) && r.reachability.Load().host.Route4 == route
		}
		stop()
	}
}
