// Package iprange knows what the special ranges of IP addresses are for.
package iprange

import (
	"net/netip"
	"slices"
)

// These are from IANA's registries of special-purpose addresses.
var (
	private       = prefixes("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
	siteLocal     = slices.Concat(private, prefixes("fec0::/10"))
	linkLocal     = prefixes("169.254.0.0/16", "fe80::/10")
	multicast     = prefixes("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")
	benchmarking  = prefixes("198.18.0.0/15", "2001:2::/48")
	azureServices = prefixes("168.63.129.16/32") // on every one of its hosts
	nat64         = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour     = netip.MustParsePrefix("2002::/16")
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func holds(ranges []netip.Prefix, addr netip.Addr) bool {
	for _, r := range ranges {
		if r.Contains(addr) {
			return true
		}
	}
	return false
}

// Internet returns the two prefixes that hold every address.
func Internet() []netip.Prefix { return prefixes("0.0.0.0/0", "::/0") }

// SiteLocal returns the ranges that private networks are numbered from, or once were.
func SiteLocal() []netip.Prefix { return slices.Clone(siteLocal) }

// LinkScope returns the ranges that never lead beyond a link.
func LinkScope() []netip.Prefix { return slices.Concat(linkLocal, multicast) }

// Internal returns the unicast ranges that may lead to a site's own machines.
func Internal() []netip.Prefix {
	return slices.Concat(linkLocal, siteLocal, []netip.Prefix{nat64}, azureServices)
}

// NAT64 returns the range that leads to every IPv4 address, private or public.
func NAT64() netip.Prefix { return nat64 }

// IsPrivate reports whether all of p is set aside for private networks, carrier-grade NAT's range included.
func IsPrivate(p netip.Prefix) bool { return Within(p, private...) }

// Within reports whether all of inner is in one of outers.
func Within(inner netip.Prefix, outers ...netip.Prefix) bool {
	return slices.ContainsFunc(outers, func(outer netip.Prefix) bool { return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr()) })
}

// Without returns the fewest prefixes that hold all of p but the holes.
func Without(p netip.Prefix, holes ...netip.Prefix) []netip.Prefix {
	switch p = p.Masked(); {
	case Within(p, holes...):
		return nil
	case !slices.ContainsFunc(holes, p.Overlaps):
		return []netip.Prefix{p}
	}
	raw := p.Addr().AsSlice()
	raw[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(raw)
	return append(Without(netip.PrefixFrom(p.Addr(), p.Bits()+1), holes...), Without(netip.PrefixFrom(upper, p.Bits()+1), holes...)...)
}

// IsPublic reports whether addr may be reached from other networks. It takes the ranges for
// documentation and benchmarks for public, as their users mean them, and no IPv4-mapped address.
// An address of NAT64 or 6to4 is as public as the one that it wraps.
func IsPublic(addr netip.Addr) bool {
	plain := Unwrap(addr)
	return !addr.Is4In6() && plain.IsGlobalUnicast() && !holds(siteLocal, plain)
}

// Class is a kind of address. Its text names the kind in a message.
type Class string

// The classes that Classify tells apart.
const (
	Public    Class = "public addresses"
	Loopback  Class = "loopback addresses"
	LinkLocal Class = "link-local addresses"
	Private   Class = "private addresses"
	Reserved  Class = "reserved and multicast addresses"
)

// In classes the first match counts.
var classes = []struct {
	Class
	ranges []netip.Prefix
}{
	{Loopback, prefixes("127.0.0.0/8", "0.0.0.0/8", "::/127")}, // Linux connects 0.0.0.0 to the host itself
	{LinkLocal, slices.Concat(linkLocal, azureServices)},
	{Private, slices.Concat(siteLocal, benchmarking)},
	{Reserved, prefixes("192.0.0.0/24", "224.0.0.0/3", "2001::/32")}, // the last is Teredo, which wraps two IPv4 addresses
	{Public, prefixes("0.0.0.0/0", "2000::/3")},
}

// Classify says where a connection to addr would lead. It is stricter than
// IsPublic, for addresses that another party chooses.
func Classify(addr netip.Addr) Class {
	addr = Unwrap(addr)
	for _, c := range classes {
		if holds(c.ranges, addr) {
			return c.Class
		}
	}
	return Reserved
}

// Unwrap returns the IPv4 address that an IPv6 address stands for, if any, and
// drops its zone, with which no prefix would contain it.
func Unwrap(addr netip.Addr) netip.Addr {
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
