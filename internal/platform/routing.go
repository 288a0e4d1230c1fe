package platform

import (
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/internal/iprange"
)

// Routing is the host's side of one tunnel's subnet routes and exit node.
// OpenRouting returns one. It belongs to one goroutine at a time.
type Routing interface {
	// Apply makes the host as p says, and mends what others have changed since.
	// What a crashed run left stays until the first call, so that no packet slips out in between.
	Apply(p Plan) error
	// Obstacles returns what kept the last Apply from forwarding all that its plan offers.
	Obstacles() Obstacles
	// FoundBlocked reports whether, at the start, the exit of a crashed run was holding traffic back.
	FoundBlocked() bool
}

// Obstacles says why the host cannot forward to a subnet, or to all of a family's internet.
type Obstacles map[netip.Prefix]string

// add keeps the first reason.
func (o Obstacles) add(network netip.Prefix, err error) {
	if err != nil && o[network] == "" {
		o[network] = err.Error()
	}
}

// Plan is how the host is to be. The zero Plan is the host as it was found.
type Plan struct {
	// Overlay holds the tunnel's addresses, with the lengths of their subnets.
	Overlay []netip.Prefix
	// Spared holds the addresses that the host needs beside the tunnel.
	Spared []Spared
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

	// Offered are the subnets that members reach through this host, by the addresses that they have on this side.
	Offered []netip.Prefix
	// Mapped holds those of them that members know by another prefix.
	Mapped []Mapping
	// KeepSource lets them see the members' own addresses, and not this host's.
	KeepSource bool
	// OfferExit has the host forward to the internet too, and pass the
	// questions for ExitResolver to the Resolvers of their family.
	OfferExit bool
	Resolvers []netip.AddrPort
	// Egress holds the interfaces that lead to each offered subnet, and to each family's internet.
	Egress map[netip.Prefix][]string

	// Others is the host's routing besides the main table.
	Others Policy
}

// Mapping pairs each address of a subnet with the one at its place in another of the same size.
type Mapping struct{ Real, Offered netip.Prefix }

func (p *Plan) diverts() bool  { return p.Accept || p.UseExit }
func (p *Plan) forwards() bool { return len(p.Offered) > 0 || p.OfferExit }

// joinsSites reports whether the offered subnets' own hosts open connections into the tunnel:
// to what this one accepts, or to the members whose addresses they see.
func (p *Plan) joinsSites() bool { return (p.diverts() || p.KeepSource) && len(p.Offered) > 0 }

// served returns the networks that members reach through this host.
func (p *Plan) served() []netip.Prefix {
	if p.OfferExit {
		return slices.Concat(p.Offered, iprange.Internet())
	}
	return p.Offered
}

// Block returns what the plan keeps from leaving beside that tunnel.
func (p *Plan) Block(tunnel string) Block {
	b := Block{Interface: tunnel, Subnets: p.Closed, Exit: p.UseExit, Attached: p.Attached, Marks: p.Others.Marks}
	for _, own := range p.Overlay {
		b.Overlay = append(b.Overlay, own.Masked())
	}
	b.Spared = p.Spared
	for _, direct := range p.Direct {
		if slices.ContainsFunc(p.Spared, func(s Spared) bool { return s.Prefix() == direct }) {
			continue
		}
		if !slices.Contains(iprange.LinkScope(), direct) && !slices.ContainsFunc(p.Attached, func(lan LAN) bool { return lan.Prefix == direct }) {
			b.Routed = append(b.Routed, direct)
		}
	}
	return b
}

// LAN is a network that the host has a route to without the tunnel.
type LAN struct {
	Prefix    netip.Prefix `json:"prefix"`
	Interface string       `json:"interface"`
	// These are as in Route.
	OnLink  bool `json:"-"`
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
