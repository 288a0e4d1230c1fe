package routes

import (
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
)

// maxSuggestions is for how many subnets a node looks for another prefix.
const maxSuggestions = 16

// advise adds to the status what is behind each subnet, and what would make it usable.
func (out *choice) advise(in *situation) {
	clashes, count := map[peer.ID][]*Route{}, 0
	for i := range out.status.Subnets {
		route := &out.status.Subnets[i]
		if route.State == types.RouteOffered {
			if route.Real = in.Real[route.Subnet]; in.KeepSource {
				route.Advice = in.routeBack(in.Real.behind(route.Subnet))
			}
		} else {
			route.Real = in.mappings[peer.ID(route.Routers[0])][route.Subnet]
			if route.Via != "" {
				route.Real = in.mappings[peer.ID(route.Via)][route.Subnet]
			}
		}
		other := slices.IndexFunc(route.Routers, func(id types.PeerID) bool { return in.acceptsFrom(peer.ID(id)) })
		// Two routers that map a subnet to one prefix stand by for each other.
		if own := route.State == types.RouteLocal || route.State == types.RouteOffered && !route.Real.IsValid(); own && other >= 0 && count < maxSuggestions {
			router := peer.ID(route.Routers[other])
			clashes[router], count = append(clashes[router], route), count+1
		}
	}
	if count == 0 {
		return
	}
	taken := in.takenPrefixes()
	for _, router := range slices.Sorted(maps.Keys(clashes)) {
		taken = in.suggest(router, clashes[router], taken)
	}
}

func (in *situation) acceptsFrom(id peer.ID) bool {
	return in.Accept && id != in.self && (len(in.AcceptFrom) == 0 || slices.Contains(in.trusted, id))
}

// routeBack says which route the hosts of a subnet need when they see the members' own addresses.
func (in *situation) routeBack(lan netip.Prefix) types.RouteAdvice {
	i := slices.IndexFunc(in.overlay, func(own netip.Prefix) bool { return own.Addr().Is4() == lan.Addr().Is4() })
	if i < 0 {
		return types.RouteAdvice{}
	}
	overlay := in.overlay[i].Masked()
	advice := types.RouteAdvice{Message: fmt.Sprintf("members keep their own addresses, so the hosts of %s, or their gateway, need a route to %s through this host", lan, overlay)}
	if own := slices.IndexFunc(in.addresses, func(p netip.Prefix) bool { return p.Overlaps(lan) && !slices.Contains(in.overlay, p) }); own >= 0 {
		advice.Command = fmt.Sprintf("sudo ip route add %s via %s", overlay, in.addresses[own].Addr())
	}
	return advice
}

// takenPrefixes returns all that this node knows to be in use. Another VPN's way to the internet is not.
func (in *situation) takenPrefixes() []netip.Prefix {
	taken := slices.Concat(in.overlay, in.addresses, in.Offer.Subnets, in.Real.allBehind(in.Offer.Subnets), slices.Collect(maps.Keys(in.current)))
	for _, lan := range in.lans {
		if lan.Prefix.Bits() >= 8 {
			taken = append(taken, lan.Prefix)
		}
	}
	for _, spared := range in.spared {
		taken = append(taken, spared.Prefix())
	}
	for id, offer := range in.offers {
		taken = append(append(taken, offer.Subnets...), slices.Collect(maps.Values(in.mappings[id]))...)
	}
	return taken
}

// suggest gives the routes one command, which moves them all and keeps the rest of their router's offer. It returns what is taken then.
func (in *situation) suggest(router peer.ID, routes []*Route, taken []netip.Prefix) []netip.Prefix {
	offered, mappings := slices.Clone(in.offers[router].Subnets), Mappings{}
	maps.Copy(mappings, in.mappings[router])
	moves := map[*Route]netip.Prefix{}
	for _, route := range routes {
		lan := mappings.behind(route.Subnet)
		if free := freePrefix(lan, router, taken); free.IsValid() && !slices.ContainsFunc(in.overlay, lan.Overlaps) {
			delete(mappings, route.Subnet)
			offered[slices.Index(offered, route.Subnet)], mappings[free], moves[route] = free, lan, free
			taken = append(taken, free)
		}
	}
	if len(moves) == 0 || mappings.check(offered) != nil {
		return taken
	}
	for route, free := range moves {
		message := fmt.Sprintf("this host's own network has these addresses too; if that router is on another, it can offer them as %s", free)
		if in.managed {
			message += ", which grants.routes and the rules must then name"
		}
		route.Advice = types.RouteAdvice{Message: message, Router: types.PeerID(router), Command: "sudo edgevpn set --advertise-routes " + mappings.Text(offered...)}
	}
	return taken
}

// freePrefix returns a private prefix of a subnet's size that overlaps none of those taken, if it finds one. The search
// starts at a place that depends on the router, so that two homes do not suggest the same to each other.
func freePrefix(subnet netip.Prefix, router peer.ID, taken []netip.Prefix) netip.Prefix {
	sum := crc32.ChecksumIEEE([]byte(router))
	for _, private := range iprange.SiteLocal() {
		if private.Addr().Is4() != subnet.Addr().Is4() || private.Bits() >= subnet.Bits() || private.Addr().Is6() && !private.Addr().IsPrivate() {
			continue
		}
		for step := range uint32(256) {
			raw := subnet.Addr().AsSlice()
			if raw[1] = byte(sum + step); subnet.Addr().Is6() {
				raw[0], raw[2], raw[3], raw[4] = 0xfd, byte(sum>>8), byte(sum>>16), byte(sum>>24)
			}
			addr, _ := netip.AddrFromSlice(raw)
			if p := moved(netip.PrefixFrom(addr, subnet.Bits()), private); !slices.ContainsFunc(taken, p.Overlaps) {
				return p
			}
		}
	}
	return netip.Prefix{}
}
