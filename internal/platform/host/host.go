// Package host sets up the kernel for subnet routes and exit nodes, and takes
// it all back: a routing table and its rule, an nftables table, and forwarding.
//
// Both tables are named after the tunnel's interface and belong to it alone, so
// a plan replaces whatever they hold, even what a crashed run left there. Only
// kernel parameters need a record of how they were, which is in the state
// directory before they change. An installed service has a third table, its
// Block, which outlasts the daemon.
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
	// Attached holds those of them that the host is on.
	Attached []LAN

	// Accept says that routes may lead into the tunnel, and Routes are those that do.
	Accept bool
	Routes []netip.Prefix
	// Closed holds every accepted subnet, with a router or without.
	Closed []netip.Prefix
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

// Block is the traffic that must not leave beside a tunnel, whether or not that is there.
type Block struct {
	Interface string         `json:"interface"`
	Overlay   []netip.Prefix `json:"overlay,omitempty"`
	Subnets   []netip.Prefix `json:"subnets,omitempty"`
	// Exit blocks all else too.
	Exit bool `json:"exit,omitempty"`
	// Routed networks pass, and Attached ones while the host is on them. So does a LAN that it joins later.
	Routed   []netip.Prefix `json:"routed,omitempty"`
	Attached []LAN          `json:"attached,omitempty"`
}

// Block returns what the plan keeps from leaving beside that tunnel.
func (p *Plan) Block(tunnel string) Block {
	b := Block{Interface: tunnel, Subnets: p.Closed, Exit: p.UseExit, Attached: p.Attached}
	for _, own := range p.Overlay {
		b.Overlay = append(b.Overlay, own.Masked())
	}
	for _, direct := range p.Direct {
		if !slices.Contains(Neighbourhood(), direct) && !slices.ContainsFunc(p.Attached, func(lan LAN) bool { return lan.Prefix == direct }) {
			b.Routed = append(b.Routed, direct)
		}
	}
	return b
}

// Diverts reports whether more than the overlay is blocked.
func (b *Block) Diverts() bool { return b.Exit || len(b.Subnets) > 0 }

// LAN is a network that the host has a route to without the tunnel.
type LAN struct {
	Prefix    netip.Prefix `json:"prefix"`
	Interface string       `json:"interface"`
	// OnLink is false for a network behind a gateway.
	OnLink bool `json:"-"`
	// Learned says that the route may come from DHCP or a router advertisement, and so from anybody on the link.
	Learned bool `json:"-"`
}

// How much of a public subnet counts as the host's LAN. Whoever hands out addresses can make the subnet as wide as it likes.
const (
	PublicLANBits4 = 22
	LANBits6       = 64
)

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
	return slices.Concat(linkLocal(), SiteLocal(), []netip.Prefix{NAT64()},
		prefixes("168.63.129.16/32")) // Azure's platform services, on every one of its hosts
}

// SiteLocal returns the ranges that private networks are numbered from.
func SiteLocal() []netip.Prefix {
	return prefixes("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fec0::/10")
}

// NAT64 returns the range that leads to every IPv4 address, private or public.
func NAT64() netip.Prefix { return netip.MustParsePrefix("64:ff9b::/96") }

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
