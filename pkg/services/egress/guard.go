package egress

import (
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
)

// An exit refuses these besides the special ranges. Each text completes "the exit refuses".
const (
	ownHost iprange.Class = "its own addresses"
	ownLAN  iprange.Class = "addresses on its own LAN"
	overlay iprange.Class = "addresses on the VPN"
)

// surroundings is what the guard knows of the exit's host at the moment of a dial.
type surroundings struct {
	own     []netip.Prefix // each address of the host, with the length of its network
	overlay []netip.Prefix
	foreign platform.Interfaces // the tunnels of the host's other networks
	onLink  bool                // no router lies between the host and the address that is dialled
}

// judge returns why addr may not be dialled, or Public if it may.
//
// An allowed range opens everything in it except the overlay, where the exit's connections would pass for its own.
// That takes a range within the overlay.
func judge(addr netip.Addr, host surroundings, allowed []netip.Prefix) iprange.Class {
	addr = iprange.Unwrap(addr)
	holds := func(p netip.Prefix) bool { return p.Contains(addr) }
	if i := slices.IndexFunc(host.overlay, holds); i >= 0 {
		if slices.ContainsFunc(allowed, func(p netip.Prefix) bool { return holds(p) && p.Bits() >= host.overlay[i].Bits() }) {
			return iprange.Public
		}
		return overlay
	}
	if slices.ContainsFunc(allowed, holds) {
		return iprange.Public
	}
	if c := iprange.Classify(addr); c != iprange.Public {
		return c
	}
	if slices.ContainsFunc(host.own, func(p netip.Prefix) bool { return p.Addr() == addr }) {
		return ownHost
	}
	// Where a LAN has public addresses, only the router's firewall, which the exit is behind, keeps it private.
	if host.onLink || slices.ContainsFunc(host.own, holds) {
		return ownLAN
	}
	return iprange.Public
}
