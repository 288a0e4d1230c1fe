package egress

import (
	"net/netip"
	"slices"
)

// class says why an exit does not dial an address by default. Its text completes "the exit refuses".
type class string

const (
	public    class = ""
	loopback  class = "loopback addresses"
	linkLocal class = "link-local addresses"
	private   class = "private addresses"
	reserved  class = "reserved and multicast addresses"
	ownHost   class = "its own addresses"
	ownLAN    class = "addresses on its own LAN"
	overlay   class = "addresses on the VPN"
)

// The fixed ranges, from IANA's registries of special-purpose addresses. The first match counts.
var (
	specialRanges = []struct {
		prefix netip.Prefix
		class  class
	}{
		{netip.MustParsePrefix("0.0.0.0/8"), loopback}, // Linux connects 0.0.0.0 to the host itself
		{netip.MustParsePrefix("10.0.0.0/8"), private},
		{netip.MustParsePrefix("100.64.0.0/10"), private},
		{netip.MustParsePrefix("127.0.0.0/8"), loopback},
		{netip.MustParsePrefix("168.63.129.16/32"), linkLocal}, // Azure's platform services, on every one of its hosts
		{netip.MustParsePrefix("169.254.0.0/16"), linkLocal},
		{netip.MustParsePrefix("172.16.0.0/12"), private},
		{netip.MustParsePrefix("192.0.0.0/24"), reserved},
		{netip.MustParsePrefix("192.168.0.0/16"), private},
		{netip.MustParsePrefix("198.18.0.0/15"), private},
		{netip.MustParsePrefix("224.0.0.0/3"), reserved},
		{netip.MustParsePrefix("0.0.0.0/0"), public},

		{netip.MustParsePrefix("::/127"), loopback},
		{netip.MustParsePrefix("fe80::/10"), linkLocal},
		{netip.MustParsePrefix("fc00::/7"), private},
		{netip.MustParsePrefix("fec0::/10"), private},
		{netip.MustParsePrefix("2001::/32"), reserved}, // Teredo, which wraps two IPv4 addresses
		{netip.MustParsePrefix("2001:2::/48"), private},
		{netip.MustParsePrefix("2000::/3"), public},
	}
	nat64     = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour = netip.MustParsePrefix("2002::/16")
)

// surroundings is what the guard knows of the exit's host at the moment of a dial.
type surroundings struct {
	own     []netip.Prefix // each address of the host, with the length of its network
	overlay []netip.Prefix
	onLink  bool // no router lies between the host and the address that is dialled
}

// judge returns why addr may not be dialled, or public if it may.
//
// An allowed range opens everything in it except the overlay, where the exit's connections would pass for its own.
// That takes a range within the overlay.
func judge(addr netip.Addr, host surroundings, allowed []netip.Prefix) class {
	addr = undisguise(addr)
	holds := func(p netip.Prefix) bool { return p.Contains(addr) }
	if i := slices.IndexFunc(host.overlay, holds); i >= 0 {
		if slices.ContainsFunc(allowed, func(p netip.Prefix) bool { return holds(p) && p.Bits() >= host.overlay[i].Bits() }) {
			return public
		}
		return overlay
	}
	if slices.ContainsFunc(allowed, holds) {
		return public
	}
	if c := classify(addr); c != public {
		return c
	}
	if slices.ContainsFunc(host.own, func(p netip.Prefix) bool { return p.Addr() == addr }) {
		return ownHost
	}
	// Where a LAN has public addresses, only the router's firewall, which the exit is behind, keeps it private.
	if host.onLink || slices.ContainsFunc(host.own, holds) {
		return ownLAN
	}
	return public
}

func classify(addr netip.Addr) class {
	for _, r := range specialRanges {
		if r.prefix.Contains(addr) {
			return r.class
		}
	}
	return reserved
}

// undisguise returns the IPv4 address that an IPv6 address stands for, if any, and drops its zone, with which no
// prefix would contain it.
func undisguise(addr netip.Addr) netip.Addr {
	addr = addr.WithZone("").Unmap()
	b := addr.As16()
	switch {
	case nat64.Contains(addr):
		return netip.AddrFrom4([4]byte(b[12:]))
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(b[2:]))
	}
	return addr
}
