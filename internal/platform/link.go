package platform

import (
	"errors"
	"net"
	"net/netip"

	"github.com/mudler/edgevpn/internal/iprange"
)

// ErrAddressStays means that the host would not remove an address, so that the interface has the same ones as before.
var ErrAddressStays = errors.New("the old address stays")

// Spared is an address that the tunnel would take, and at which the host needs a resolver, a gateway or a bootstrap peer.
type Spared struct {
	Addr netip.Addr `json:"address"`
	// Shared says that the network uses that address too. Anybody on a LAN can name a resolver
	// or a gateway, or answer for a name, so only DNS and ICMP then pass beside the tunnel.
	Shared bool `json:"shared,omitempty"`
	// Port is a bootstrap peer's, and passes in place of those.
	Port uint16 `json:"port,omitempty"`
	// Routed marks a resolver in an accepted subnet, for which all but DNS still goes through the tunnel.
	Routed bool `json:"routed,omitempty"`
}

// Prefix returns the prefix that holds just the address.
func (s Spared) Prefix() netip.Prefix { return netip.PrefixFrom(s.Addr, s.Addr.BitLen()) }

// withoutSpared returns what is left of the subnets.
func withoutSpared(spared []Spared, subnets ...netip.Prefix) (left []netip.Prefix) {
	var holes []netip.Prefix
	for _, s := range spared {
		holes = append(holes, s.Prefix())
	}
	for _, subnet := range subnets {
		left = append(left, iprange.Without(subnet, holes...)...)
	}
	return left
}

// LinkConfig is how the tunnel's interface is to be.
type LinkConfig struct {
	Name string
	MTU  int
	// MaxSegments is the most segments that a TCP super-packet should hold.
	MaxSegments int
	// HardwareAddr is set for an interface that poses as an Ethernet. Nothing answers ARP there, so the host must not ask.
	HardwareAddr net.HardwareAddr
	// Unmanaged leaves the settings and the addresses to the user. The addresses are still guarded.
	Unmanaged bool
}

// Link is the host's side of a tunnel interface. OpenLink returns one. Unless it is Unmanaged,
// whatever others do to the interface, its addresses and its routes is undone at once.
type Link interface {
	// SetAddresses gives the interface these addresses in place of the last ones, and so
	// routes to their prefixes. They are put back if they go, and the user's own stay.
	// Only the tunnel, the host and its containers reach them, and nothing else passes
	// for one of their prefixes. A new address that the host refuses is left out, with an error.
	SetAddresses([]netip.Prefix) error
	// Spare leaves these addresses out of those routes, in place of the last ones.
	Spare([]Spared)
	// SetForwarding says whether the host forwards into the interface, which lifts MaxSegments. Other
	// hosts do not know that limit, and the kernel cuts a super-packet that is over it into single packets.
	SetForwarding(bool)
	// Fault says what is wrong with the interface at this moment, or is nil.
	Fault() error
	// OnRepair has repaired called with each fault that has been repaired.
	OnRepair(repaired func(fault error))
	// Exposed says why the host's other networks can reach the addresses, or is nil.
	Exposed() error
	// Close lifts the guard, so it comes after the interface has gone.
	Close() error
}
