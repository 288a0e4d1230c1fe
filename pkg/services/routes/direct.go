package routes

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
)

// attached returns the networks that the host is on. Of a route that the link
// may have handed out, that is only the part around one of the host's addresses.
func (in *situation) attached() (lans []platform.LAN) {
	add := func(prefix netip.Prefix, by string) {
		if lan := (platform.LAN{Prefix: prefix, Interface: by}); !slices.Contains(lans, lan) {
			lans = append(lans, lan)
		}
	}
	for _, lan := range in.lans {
		if !lan.OnLink || slices.Contains(iprange.LinkScope(), lan.Prefix) {
			continue
		}
		if !lan.Learned && lan.Attached() && (in.Exit == "" || iprange.Within(lan.Prefix, iprange.Internal()...)) {
			add(lan.Prefix, lan.Interface)
			continue
		}
		for _, own := range in.addresses {
			if subnet := lanAround(own); subnet.Overlaps(lan.Prefix) && own.Addr().IsGlobalUnicast() && !slices.Contains(in.overlay, own) {
				add(narrower(subnet, lan.Prefix), lan.Interface)
			}
		}
	}
	return lans
}

// lanAround returns how much of an address's subnet can be believed to be a LAN.
func lanAround(own netip.Prefix) netip.Prefix {
	bits := max(own.Bits(), platform.PublicLANBits4)
	if own.Addr().Is6() {
		bits = platform.LANBits6 // DHCPv6 assigns a /128, and leaves it to the router to announce the link
	}
	for _, site := range iprange.SiteLocal() {
		if site.Contains(own.Addr()) {
			bits = max(min(own.Bits(), platform.LANBits6), site.Bits())
		}
	}
	return netip.PrefixFrom(own.Addr(), bits).Masked()
}

func narrower(a, b netip.Prefix) netip.Prefix {
	if a.Bits() > b.Bits() {
		return a
	}
	return b
}

// isOwn reports whether a subnet is in the overlay, or in what this node offers, under either prefix.
func (in *situation) isOwn(subnet netip.Prefix) bool {
	return iprange.Within(subnet, in.overlay...) || iprange.Within(subnet, in.Offer.Subnets...) ||
		iprange.Within(subnet, slices.Collect(maps.Values(in.Real))...)
}

// isLocal reports whether the host is on all of a subnet, or its administrator has given it a route there.
func (out *choice) isLocal(in *situation, subnet netip.Prefix) bool {
	return slices.ContainsFunc(in.lans, func(lan platform.LAN) bool { return !lan.Learned && lan.Prefix == subnet }) ||
		slices.ContainsFunc(out.plan.Attached, func(lan platform.LAN) bool { return iprange.Within(subnet, lan.Prefix) })
}

// keepDirect keeps the host's own networks out of the tunnel, in both directions.
func (out *choice) keepDirect(in *situation) {
	if !out.plan.Accept && !out.plan.UseExit {
		return
	}
	direct := slices.Concat(iprange.LinkScope(), out.plan.Offered)
	for _, lan := range out.plan.Attached {
		direct = append(direct, lan.Prefix)
	}
	for _, spared := range in.spared {
		if !spared.Routed {
			direct = append(direct, spared.Prefix())
		}
	}
	// Any DHCP server or router can hand out routes, with a gateway or without. None may draw traffic out of the tunnel.
	tunnelled := slices.Concat(in.overlay, out.plan.Closed, []netip.Prefix{iprange.NAT64()})
	for _, entry := range in.exits { // all of them, so that no change of the exit lets any out
		for _, id := range entry.members {
			tunnelled = append(tunnelled, in.offers[id].Subnets...)
		}
	}
	for _, lan := range in.lans {
		if (!lan.Learned || !iprange.Within(lan.Prefix, tunnelled...)) && (!out.plan.UseExit || iprange.Within(lan.Prefix, iprange.Internal()...)) {
			direct = append(direct, lan.Prefix)
		}
	}
	slices.SortFunc(direct, netip.Prefix.Compare)
	out.plan.Direct = slices.Compact(direct)
	for _, prefix := range out.plan.Direct {
		out.subnets.Routers[prefix] = nil
	}
	for _, m := range out.plan.Mapped {
		out.subnets.Routers[m.Offered] = nil
	}
}
