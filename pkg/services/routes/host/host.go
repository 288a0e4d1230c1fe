// Package host sets up the kernel for subnet routes and exit nodes, and takes
// it all back: a routing table and its rule, an nftables table, and forwarding.
//
// Both tables are named after the tunnel's interface and belong to it alone, so
// a plan replaces whatever they hold, even what a crashed run left there. Only
// kernel parameters need a record of how they were, which is in the state
// directory before they change.
package host

import (
	"net/netip"
	"slices"
)

// Plan is how the host is to be. The zero Plan is the host as it was found.
type Plan struct {
	// Overlay holds the tunnel's addresses, with the lengths of their subnets.
	Overlay []netip.Prefix
	// Direct holds the networks that stay out of the tunnel.
	Direct []netip.Prefix

	// Accept says that routes may lead into the tunnel, and Routes are those that do.
	Accept bool
	Routes []netip.Prefix
	// UseExit sends all else into the tunnel too, or nowhere.
	UseExit bool

	// Offered are the subnets that members reach through this host.
	Offered []netip.Prefix
	// OfferExit has the host forward to the internet too, and pass the
	// questions for ExitResolver to the Resolvers of their family.
	OfferExit bool
	Resolvers []netip.AddrPort
}

func (p *Plan) diverts() bool  { return p.Accept || p.UseExit }
func (p *Plan) forwards() bool { return len(p.Offered) > 0 || p.OfferExit }

// LAN is a network that the host has a route to without the tunnel.
type LAN struct {
	Prefix netip.Prefix
	// OnLink is false for a network behind a gateway.
	OnLink bool
}

// Attached reports whether the host is on that network itself. A route that
// takes half of the internet into another VPN has no gateway either.
func (l LAN) Attached() bool {
	widest := 32
	if addr := l.Prefix.Addr(); addr.Is4() || addr.IsPrivate() {
		widest = 8
	}
	return l.OnLink && l.Prefix.Bits() >= widest
}

// ExitResolver returns the address, in the family of like, at which any exit
// node answers DNS on port 53. Both are reserved for documentation, so they
// count as the internet and yet are nobody's.
func ExitResolver(like netip.Addr) netip.Addr {
	if like.Is4() {
		return netip.MustParseAddr("198.51.100.53")
	}
	return netip.MustParseAddr("2001:db8::53")
}

// Internet returns the two prefixes that hold every address.
func Internet() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
}

// Private returns the unicast ranges that are no part of the internet.
func Private() []netip.Prefix {
	return slices.Concat(linkLocal(), prefixes(
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fec0::/10",
		"168.63.129.16/32", // Azure's platform services, on every one of its hosts
		"64:ff9b::/96",     // NAT64, which leads to all of the above
	))
}

func linkLocal() []netip.Prefix { return prefixes("169.254.0.0/16", "fe80::/10") }

// Neighbourhood returns the ranges that never lead beyond a link.
func Neighbourhood() []netip.Prefix {
	return slices.Concat(linkLocal(), prefixes("224.0.0.0/4", "255.255.255.255/32", "ff00::/8"))
}

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}
