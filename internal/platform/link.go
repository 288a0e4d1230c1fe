package platform

import "net/netip"

// LinkConfig is how the tunnel's interface is to be.
type LinkConfig struct {
	Name string
	MTU  int
	// MaxSegments is the most segments that a TCP super-packet should hold.
	MaxSegments int
	// Unmanaged leaves the settings and the addresses to the user. The addresses are still guarded.
	Unmanaged bool
}

// Link is the host's side of a tunnel interface that exists. OpenLink returns one.
type Link interface {
	// SetAddresses gives the interface these addresses in place of the last ones, and so
	// routes to their prefixes. They are put back if they go, and the user's own stay.
	// Only the tunnel, the host and its containers reach them, and nothing else passes
	// for one of their prefixes. A new address that the host refuses is left out, with an error.
	SetAddresses([]netip.Prefix) error
	// Exposed says why the host's other networks can reach the addresses, or is nil.
	Exposed() error
	// Close lifts the guard, so it comes after the interface has gone.
	Close() error
}
