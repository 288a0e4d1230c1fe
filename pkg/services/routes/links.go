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
type links map[netip.Prefix]string

// survey returns the interfaces by which the host reaches each network of an offer, or why it does not.
// With selective, the host has routes that these are not.
func (l links) survey(offer protocol.Routes, all platform.Interfaces, routes []platform.Route, selective bool) (egress map[netip.Prefix][]string, unrouted platform.Obstacles) {
	egress, unrouted = map[netip.Prefix][]string{}, platform.Obstacles{}
	routes = slices.DeleteFunc(slices.Clone(routes), func(r platform.Route) bool { return r.Interface != "" && !running(all, r.Interface) })
	for _, subnet := range offer.Subnets {
		ways := waysTo(subnet, routes)
		egress[subnet] = interfacesOf(ways)
		if down := l.lostLink(subnet, all, ways); down != "" {
			unrouted[subnet] = "its interface " + down + " is down"
		} else if len(ways) == 0 && !selective && !slices.ContainsFunc(all.Prefixes(), subnet.Overlaps) {
			unrouted[subnet] = "the host has no route to it"
		}
	}
	if !offer.Exit {
		return egress, unrouted
	}
	for _, family := range iprange.Internet() {
		ways := slices.DeleteFunc(slices.Clone(routes), func(r platform.Route) bool {
			return !family.Overlaps(r.To) || platform.LAN{Prefix: r.To, OnLink: r.OnLink}.Attached() ||
				iprange.Within(r.To, slices.Concat(iprange.SiteLocal(), iprange.LinkScope())...)
		})
		if egress[family] = interfacesOf(ways); len(ways) == 0 && !selective {
			unrouted[family] = "the host has no route to the internet"
		}
	}
	return egress, unrouted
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
