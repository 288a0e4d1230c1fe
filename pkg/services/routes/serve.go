package routes

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
)

// serve decides what this node offers. The host stays set up for what is
// withdrawn, since that is how it shows that the obstacle has gone.
func (out *choice) serve(in *situation) {
	for _, subnet := range in.Offer.Subnets {
		if !in.grants.MayRoute(in.self, subnet) {
			out.warn("route-not-granted", "the policy does not let this node offer %s: list it under grants.routes", subnet)
			continue
		}
		if overlay, clashes := in.overlayIn(subnet); clashes {
			out.warn("offer-withdrawn", "this node does not offer %s, because that overlaps the overlay's %s: choose another prefix", in.Real.Text(subnet), overlay)
			continue
		}
		lan := in.Real.behind(subnet)
		if out.plan.Offered = append(out.plan.Offered, lan); lan != subnet {
			out.plan.Mapped = append(out.plan.Mapped, platform.Mapping{Real: lan, Offered: subnet})
		}
		if reason := in.obstacleTo(lan); reason != "" {
			out.warn("offer-withdrawn", "this node does not offer %s for now, because %s", in.Real.Text(subnet), reason)
		} else {
			out.offer.Subnets = append(out.offer.Subnets, subnet)
		}
	}
	if out.plan.OfferExit = in.Offer.Exit && in.grants.MayExit(in.self); out.plan.OfferExit != in.Offer.Exit {
		out.warn("exit-not-granted", "the policy does not let this node be an exit: list it under grants.exits")
	}
	if out.plan.OfferExit {
		out.serveInternet(in)
	}
	for _, subnet := range out.offer.Subnets {
		out.subnets.Served[subnet] = true
	}
	// A wide offer must not take in another of this host's networks.
	for _, lan := range in.lans {
		if platform.IsTunnel(lan.Interface) && iprange.Within(lan.Prefix, out.offer.Subnets...) && !slices.Contains(out.offer.Subnets, lan.Prefix) {
			out.subnets.Served[lan.Prefix] = false
		}
	}
	out.guardMapped(in)
}

func (in *situation) obstacleTo(network netip.Prefix) string {
	ways := in.egress[network]
	if len(ways) > 0 && !slices.ContainsFunc(ways, func(name string) bool { return !platform.IsTunnel(name) }) {
		return "it lies in another of this host's networks, behind " + ways[0] + ", and nothing passes between the two"
	}
	return cmp.Or(in.unrouted[network], in.obstacles[network])
}

// serveInternet offers an exit that lacks IPv6, or that is on a host which has had no other family. It refuses what it lacks.
func (out *choice) serveInternet(in *situation) {
	v4, v6 := iprange.Internet()[0], iprange.Internet()[1]
	if reason := in.obstacleTo(v4); reason != "" && (in.unrouted[v4] != noWayOut || in.obstacleTo(v6) != "") {
		out.warn("offer-withdrawn", "this node offers no exit for now, because %s", reason)
		return
	}
	closed := slices.Concat(iprange.Internal(), iprange.LinkScope(), slices.Collect(maps.Values(in.Real)))
	for _, lan := range in.lans {
		// A LAN's addresses may be public, and then only a firewall that the exit is behind keeps them private.
		if lan.Attached() {
			closed = append(closed, lan.Prefix)
		}
	}
	for _, own := range in.addresses {
		if in.shielded {
			closed = append(closed, netip.PrefixFrom(own.Addr(), own.Addr().BitLen()))
		}
	}
	for _, prefix := range closed {
		out.subnets.Served[prefix] = iprange.Within(prefix, out.offer.Subnets...)
	}
	for _, all := range iprange.Internet() {
		if out.subnets.Served[all] = in.obstacleTo(all) == ""; !out.subnets.Served[all] {
			resolver := platform.ExitResolver(all.Addr())
			out.subnets.Served[netip.PrefixFrom(resolver, resolver.BitLen())] = true
		}
	}
	out.offer.Exit = true
	out.status.Exits = append(out.status.Exits, Exit{ID: types.PeerID(in.self), State: types.RouteOffered})
}
