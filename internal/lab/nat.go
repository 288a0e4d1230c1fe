package lab

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
)

// NATKind is how a router maps and filters. No kind does hairpinning: a host
// inside cannot reach another by the router's outer address.
type NATKind int

const (
	// Ordinary is a home router. It keeps the inner port where it can, lets in
	// only replies, and drops unsolicited packets before it tracks them.
	Ordinary NATKind = iota
	// Unfiltered is Ordinary without a firewall on the router itself. A packet
	// that comes before the hole is punched is answered and tracked, and that
	// pushes the inner host's next packet to that sender onto another port.
	Unfiltered
	// Symmetric gives every flow a random outer port.
	Symmetric
	// Sequential gives every flow the next outer port.
	Sequential
)

// Router is a host that translates IPv4 between a network of its own and an
// outer one. Its Link and IPv4 are the outer ones.
type Router struct {
	*Host
	// LAN is the inner network, which has no IPv6. To stack two layers of
	// translation, make it the outer network of another router.
	LAN *Net
}

// NAT adds a router on the outer network. The options shape its LAN.
func (l *Lab) NAT(outer *Net, kind NATKind, opts ...NetOption) *Router {
	l.t.Helper()
	r := &Router{Host: l.Host(fmt.Sprint("router", l.next()), nil, IPv6Disabled), LAN: l.LAN(opts...)}
	r.LAN.subnet6 = netip.Prefix{}
	inside := r.attach(r.LAN, 1)
	r.LAN.gateway4 = inside.IPv4
	outside := r.Attach(outer).Name
	r.Sysctl("net.ipv4.ip_forward", "1")

	mapping, input := "masquerade", "iifname "+outside+" ct state new drop;"
	switch kind {
	case Ordinary:
	case Unfiltered:
		input = ""
	case Symmetric:
		mapping = "masquerade fully-random"
	case Sequential:
		mapping = fmt.Sprintf("meta l4proto { tcp, udp } snat to %v : %s; oifname %s masquerade", r.IPv4(), nextPort(), outside)
	}
	r.Nft(fmt.Sprintf(`table ip router {
		chain prerouting { type nat hook prerouting priority dstnat; }
		chain postrouting { type nat hook postrouting priority srcnat; oifname %[1]s %[2]s; }
		chain input { type filter hook input priority filter; %[3]s }
		chain forward {
			type filter hook forward priority filter
			ct state invalid drop
			ct status dnat accept
			iifname %[1]s ct state new drop
		}
	}`, outside, mapping, input))
	return r
}

// nextPort is an nftables expression. It takes a map, since a counter's bytes are not in a port's order.
func nextPort() string {
	const first, count = 30000, 4096
	ports := make([]string, count)
	for i := range ports {
		ports[i] = fmt.Sprint(i, " : ", first+i)
	}
	return fmt.Sprintf("numgen inc mod %d map { %s }", count, strings.Join(ports, ", "))
}

// Forward sends TCP and UDP that arrive on an outer port to an inner host.
func (r *Router) Forward(port int, to *Host, toPort int) {
	r.lab.t.Helper()
	r.Nft(fmt.Sprintf("add rule ip router prerouting iifname %s meta l4proto { tcp, udp } th dport %d dnat to %v:%d",
		r.Link().Name, port, to.IPv4(), toPort))
}

// ForgetMappings empties the translation table, as a reboot would. Renumbering
// the router's Link does so too.
func (r *Router) ForgetMappings() {
	r.lab.t.Helper()
	r.must("forget mappings", func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) })
}
