package routes

import (
	"net"
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// links holds the interface that last had a route of its own to each offered subnet. When
// that goes down the default route takes its place, and leads somewhere else.
// It also has an entry for each family in which an exit has had a way out.
type links map[netip.Prefix]string

// These are why an exit does not reach the internet in one family.
const (
	noWayOut = "the host has no route to the internet"
	lostIPv4 = "the host has lost its IPv4 route to the internet: restore that, or restart to be an exit for IPv6 alone"
)

// survey returns the interfaces by which the host reaches each network of an offer, or why it does not.
// The selective routes may be for other traffic than the members', and have the benefit of the doubt.
func (l links) survey(offer protocol.Routes, all platform.Interfaces, routes, selective []platform.Route) (egress map[netip.Prefix][]string, unrouted platform.Obstacles) {
	egress, unrouted = map[netip.Prefix][]string{}, platform.Obstacles{}
	routes, selective = alive(all, routes), alive(all, selective)
	for _, subnet := range offer.Subnets {
		ways := waysTo(subnet, routes)
		egress[subnet] = interfacesOf(ways)
		if down := l.lostLink(subnet, all, ways); down != "" {
			unrouted[subnet] = "its interface " + down + " is down"
		} else if len(ways) == 0 && len(waysTo(subnet, selective)) == 0 && !slices.ContainsFunc(all.Prefixes(), subnet.Overlaps) {
			unrouted[subnet] = "the host has no route to it"
		}
	}
	if !offer.Exit {
		return egress, unrouted
	}
	for _, family := range iprange.Internet() {
		ways := publicWays(family, routes)
		egress[family] = interfacesOf(ways)
		// Another VPN may split the default route, but a route to one network or server is no way out.
		if slices.ContainsFunc(append(ways, publicWays(family, selective)...), func(r platform.Route) bool { return r.To.Bits() < 8 }) {
			l[family] = ""
		} else {
			unrouted[family] = noWayOut
		}
	}
	v4, v6 := iprange.Internet()[0], iprange.Internet()[1]
	if _, had := l[v4]; had && unrouted[v4] != "" && unrouted[v6] == "" {
		unrouted[v4] = lostIPv4
	}
	return egress, unrouted
}

// publicWays returns the routes that lead beyond the host's site, in one family.
func publicWays(family netip.Prefix, routes []platform.Route) []platform.Route {
	return slices.DeleteFunc(slices.Clone(routes), func(r platform.Route) bool {
		return !family.Overlaps(r.To) || platform.LAN{Prefix: r.To, OnLink: r.OnLink}.Attached() ||
			iprange.Within(r.To, slices.Concat(iprange.SiteLocal(), iprange.LinkScope())...)
	})
}

// alive leaves out the routes whose interfaces are all down. The kernel keeps those when a link only loses its carrier.
func alive(all platform.Interfaces, routes []platform.Route) []platform.Route {
	return slices.DeleteFunc(slices.Clone(routes), func(r platform.Route) bool {
		names := interfacesOf([]platform.Route{r})
		return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return running(all, name) })
	})
}

func running(all platform.Interfaces, name string) bool {
	return slices.ContainsFunc(all, func(i platform.Interface) bool { return i.Name == name && i.Flags&net.FlagRunning != 0 })
}

// waysTo returns the routes to parts of a subnet, and the longest of those to all of it.
func waysTo(subnet netip.Prefix, routes []platform.Route) []platform.Route {
	longest := 0
	for _, r := range routes {
		if iprange.Within(subnet, r.To) {
			longest = max(longest, r.To.Bits())
		}
	}
	return slices.DeleteFunc(slices.Clone(routes), func(r platform.Route) bool { return !r.To.Overlaps(subnet) || r.To.Bits() < longest })
}

func interfacesOf(routes []platform.Route) (names []string) {
	for _, r := range routes {
		if names = append(names, r.Multipath...); r.Interface != "" {
			names = append(names, r.Interface)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// lostLink names the interface that all of a subnet was behind, if that is down and only a default route is left.
func (l links) lostLink(subnet netip.Prefix, all platform.Interfaces, ways []platform.Route) string {
	if i := slices.IndexFunc(ways, func(r platform.Route) bool { return r.To.Bits() > 1 }); i >= 0 {
		if iprange.Within(subnet, ways[i].To) {
			l[subnet] = ways[i].Interface
		}
		return ""
	}
	for _, i := range all {
		if iprange.Within(subnet, platform.Interfaces{i}.Prefixes()...) {
			l[subnet] = i.Name
		}
	}
	if running(all, l[subnet]) {
		return ""
	}
	return l[subnet]
}
