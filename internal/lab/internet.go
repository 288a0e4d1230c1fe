package lab

import (
	"errors"
	"net/netip"
)

// Internet returns the lab's one public network, with IPv4 and IPv6. A router
// stands between any two of its hosts, so there is no multicast and a packet's
// time to live counts down. What is sent to any other network vanishes.
//
// Its addresses belong to nobody, yet libp2p takes them for public ones, which
// it does not do for the older documentation ranges.
func (l *Lab) Internet() *Net {
	l.t.Helper()
	if l.internet == nil {
		l.internet = l.Routed()
	}
	return l.internet
}

// Routed adds a network like Internet, with the same addresses and no link to
// it. It holds 125 hosts. Use one where there are many: the kernel has a single
// neighbour table for all namespaces, and a LAN of 32 hosts can fill it.
func (l *Lab) Routed() *Net {
	l.t.Helper()
	n := l.addNet(&Net{
		subnet4: netip.MustParsePrefix("192.0.0.128/25"),
		subnet6: netip.MustParsePrefix("3fff::/32"),
		routed:  true,
	})
	n.gateway4, n.gateway6 = n.address(1)
	router := n.bridge
	router.must("address the router", func() error {
		return errors.Join(
			addAddress(bridgeName, netip.PrefixFrom(n.gateway4, n.subnet4.Bits())),
			addAddress(bridgeName, netip.PrefixFrom(n.gateway6, n.subnet6.Bits())))
	})
	router.Sysctl("net.ipv4.ip_forward", "1")
	router.Sysctl("net.ipv6.conf.all.forwarding", "1")
	router.Run("ip", "-4", "route", "add", "blackhole", "default")
	router.Run("ip", "-6", "route", "add", "blackhole", "default")
	// Hosts must neither hear each other nor be told that they could.
	router.addTable("bridge", "forward", "drop")
	router.Firewall("output", "icmp type redirect drop", "icmpv6 type nd-redirect drop")
	// The redirects would still use up its allowance for other ICMP messages.
	router.Sysctl("net.ipv4.icmp_ratemask", "0")
	router.Sysctl("net.ipv6.icmp.ratemask", "\n")
	return n
}
