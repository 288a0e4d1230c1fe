package platform

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/internal/iprange"
)

// routeSet holds those of an adapter's routes that are ours to remove. The user's own stay.
type routeSet struct{ made map[netip.Prefix]bool }

func (s *routeSet) adopt(to netip.Prefix) {
	if s.made == nil {
		s.made = map[netip.Prefix]bool{}
	}
	s.made[to] = true
}

// apply adds before it removes, so that no packet takes the default route in between.
func (s *routeSet) apply(calls adapterCalls, a adapter, wanted []netip.Prefix) (failure error) {
	present, keep := setOf(a.own), setOf(wanted)
	note := func(verb string, to netip.Prefix, err error) {
		if err != nil && failure == nil {
			failure = fmt.Errorf("%s the route to %s: %w", verb, to, err)
		}
	}
	for to := range keep {
		if s.adopt(to); !present[to] {
			note("add", to, calls.addRoute(a.Interface.Interface, to))
		}
	}
	for to := range s.made {
		if keep[to] {
			continue
		}
		var err error
		if present[to] {
			err = calls.removeRoute(a.Interface.Interface, to)
		}
		if note("remove", to, err); err == nil {
			delete(s.made, to)
		}
	}
	return failure
}

func setOf(prefixes []netip.Prefix) map[netip.Prefix]bool {
	set := make(map[netip.Prefix]bool, len(prefixes))
	for _, p := range prefixes {
		set[p] = true
	}
	return set
}

// inside returns those of the prefixes that are the subnet, or a part of it.
func inside(subnet netip.Prefix, prefixes []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool { return !iprange.Within(p, subnet) })
}

// outrank returns the routes that win all of to against a route of the same length among
// others: its halves. One table takes no second route there, or would go by metrics.
func outrank(to netip.Prefix, others []netip.Prefix) []netip.Prefix {
	if !slices.Contains(others, to) {
		return []netip.Prefix{to}
	} else if to.IsSingleIP() {
		return nil
	}
	lower := netip.PrefixFrom(to.Addr(), to.Bits()+1)
	return append(outrank(lower, others), outrank(iprange.Without(to, lower)[0], others)...)
}

// overlayRoutes returns the routes for one of the tunnel's own subnets. The host's narrower routes win against them.
func overlayRoutes(subnet netip.Prefix, spared []Spared, others []netip.Prefix) []netip.Prefix {
	narrower := slices.DeleteFunc(inside(subnet, others), func(p netip.Prefix) bool { return p == subnet })
	if !slices.ContainsFunc(spared, func(s Spared) bool { return subnet.Contains(s.Addr) }) && !slices.Contains(others, subnet) {
		return []netip.Prefix{subnet}
	}
	var routes []netip.Prefix
	for _, part := range withoutSpared(spared, iprange.Without(subnet, narrower...)...) {
		routes = append(routes, outrank(part, others)...)
	}
	return routes
}

// acceptedRoutes returns the routes with which one table does what the plan says: of its
// Routes and its Direct networks the longest prefix wins, whatever other routes the host has.
func acceptedRoutes(p *Plan, others []netip.Prefix) (routes []netip.Prefix) {
	hasIPv6 := slices.ContainsFunc(p.Overlay, func(own netip.Prefix) bool { return own.Addr().Is6() })
	for _, subnet := range p.Routes {
		if subnet.Addr().Is6() && !hasIPv6 {
			continue
		}
		for _, part := range iprange.Without(subnet, inside(subnet, p.Direct)...) {
			for _, to := range append(inside(part, others), part) {
				routes = append(routes, outrank(to, others)...)
			}
		}
	}
	return slices.DeleteFunc(routes, func(to netip.Prefix) bool { return iprange.Within(to, p.Overlay...) }) // those are the Link's
}

// adapterRouting is the Routing of macOS and Windows. A crash leaves nothing, since routes go with their interface.
type adapterRouting struct {
	calls  adapterCalls
	system System
	tunnel string
	routes routeSet
}

func (r *adapterRouting) Apply(p Plan) error {
	if p.UseExit || p.forwards() {
		return r.system.NeedsLinux("being a router or an exit, or using an exit,", "leave those settings out")
	}
	if len(p.Routes) == 0 && len(r.routes.made) == 0 {
		return nil
	}
	a, err := readAdapter(r.calls, r.tunnel)
	if errors.Is(err, errAdapterGone) && len(p.Routes) == 0 {
		return nil
	} else if err != nil {
		return fmt.Errorf("find %s: %w", r.tunnel, err)
	}
	return r.routes.apply(r.calls, a, acceptedRoutes(&p, a.others))
}

func (*adapterRouting) Obstacles() Obstacles { return nil }

func (*adapterRouting) FoundBlocked() bool { return false }

// tableRow is a route as macOS or Windows lists it. A gateway that is unspecified is none.
type tableRow struct {
	to      netip.Prefix
	gateway netip.Addr
	index   int
}

// routesOf returns the unicast routes among rows, but for those of an interface that is down, which Windows goes on listing.
// Neither system says reliably where a route has come from, so any on Ethernet or Wi-Fi counts as one that the link may have handed out.
func (all Interfaces) routesOf(rows []tableRow) (routes []Route) {
	for _, row := range rows {
		at := slices.IndexFunc(all, func(i Interface) bool { return i.Index == row.index })
		if to := row.to.Addr(); at < 0 || !row.to.IsValid() || to.IsLoopback() || to.IsMulticast() || to.IsLinkLocalUnicast() ||
			all[at].Flags&(net.FlagLoopback|net.FlagUp) != net.FlagUp || row.to.IsSingleIP() && !to.IsGlobalUnicast() {
			continue
		}
		route := Route{To: row.to.Masked(), Interface: all[at].Name, OnLink: true, Learned: len(all[at].HardwareAddr) == 6}
		if gateway := row.gateway.WithZone(""); gateway.IsValid() && !gateway.IsUnspecified() {
			route.OnLink, route.Gateway, route.Gateways = false, gateway, []netip.Addr{gateway}
		}
		routes = append(routes, route)
	}
	return routes
}

// gatewayFor returns the gateway of the default route of the interface that has the address source.
func (all Interfaces) gatewayFor(source netip.Addr, routes []Route) netip.Addr {
	for _, r := range routes {
		if r.IsDefault() && r.Gateway.BitLen() == source.BitLen() && all.Named(r.Interface).Has(source) {
			return r.Gateway
		}
	}
	return netip.Addr{}
}

// onLinkIn is OnLink by a list of routes.
func onLinkIn(routes []Route, addr netip.Addr) bool {
	var best Route
	for _, r := range routes {
		if r.To.Contains(addr) && r.To.Bits() > best.To.Bits() {
			best = r
		}
	}
	return best.OnLink && best.To.Bits() >= widestLAN
}
