package platform

import "net/netip"

// Firewall holds a service's Block on the host, where it outlasts the daemon. OpenFirewall returns one.
type Firewall interface {
	// Apply makes the host block just what b names. The zero Block leaves it as it was found.
	Apply(b Block) error
}

// Block is the traffic that must not leave beside a tunnel, whether or not that is there.
type Block struct {
	Interface string         `json:"interface"`
	Overlay   []netip.Prefix `json:"overlay,omitempty"`
	Subnets   []netip.Prefix `json:"subnets,omitempty"`
	// Spared addresses among those pass.
	Spared []Spared `json:"spared,omitempty"`
	// Exit blocks all else too.
	Exit bool `json:"exit,omitempty"`
	// Routed networks pass, and Attached ones while the host is on them. So does a LAN that it joins later.
	Routed   []netip.Prefix `json:"routed,omitempty"`
	Attached []LAN          `json:"attached,omitempty"`
	// Marks are as in Policy. Their packets pass, and only a daemon knows them.
	Marks []Mark `json:"-"`
}

// Diverts reports whether more than the overlay is blocked.
func (b *Block) Diverts() bool { return b.Exit || len(b.Subnets) > 0 }
