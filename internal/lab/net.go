package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
)

const (
	bridgeName = "br0"
	largestMTU = 65535
)

// Net is an Ethernet segment: a bridge in a namespace of its own.
type Net struct {
	lab    *Lab
	bridge *Host

	subnet4, subnet6   netip.Prefix // the zero prefix means none
	gateway4, gateway6 netip.Addr   // the zero address means no default route
	routed             bool         // hosts are not neighbours: all that they send crosses the gateway
	noMulticast        bool
	mtu                int
	taken              int // addresses handed out, the gateway's included
}

// NetOption changes a network before it is built.
type NetOption func(*Net)

// Subnet sets the IPv4 subnet. Its first address is kept for a router, so the
// first host in "172.17.0.0/16" is 172.17.0.2.
func Subnet(prefix string) NetOption {
	return func(n *Net) { n.subnet4 = netip.MustParsePrefix(prefix) }
}

// MTU sets the MTU of every link. The default is 1500.
func MTU(mtu int) NetOption { return func(n *Net) { n.mtu = mtu } }

// NoMulticast drops multicast UDP, and with it mDNS.
func NoMulticast(n *Net) { n.noMulticast = true }

// LAN adds a private network with IPv4, IPv6 and multicast, and no router.
func (l *Lab) LAN(opts ...NetOption) *Net {
	l.t.Helper()
	l.mu.Lock()
	l.lans++
	number := l.lans
	l.mu.Unlock()
	return l.addNet(&Net{
		subnet4: netip.MustParsePrefix(fmt.Sprintf("192.168.%d.0/24", number)),
		subnet6: netip.MustParsePrefix(fmt.Sprintf("fd00:1ab:%d::/64", number)),
	}, opts...)
}

func (l *Lab) addNet(n *Net, opts ...NetOption) *Net {
	l.t.Helper()
	n.lab, n.mtu, n.taken = l, 1500, 1
	for _, opt := range opts {
		opt(n)
	}
	n.bridge = l.Host(fmt.Sprint("bridge", l.next()), nil)
	n.bridge.must("add a bridge", func() error {
		// These exist only where the kernel can pass bridged packets to iptables.
		for _, key := range []string{"net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables"} {
			if err := sysctl(key, "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
		// Left alone, a bridge takes a new address whenever a port has a lower one.
		bridge.Name, bridge.HardwareAddr = bridgeName, []byte{2, 0, 0, 0, 0, 1}
		if err := netlink.LinkAdd(bridge); err != nil {
			return err
		}
		// Left alone, it also takes the smallest MTU of its ports.
		if err := netlink.LinkSetMTU(bridge, largestMTU); err != nil {
			return err
		}
		// The bridge and its ports should send nothing of their own.
		if err := sysctl("net.ipv6.conf.default.disable_ipv6", "1"); err != nil {
			return err
		}
		for _, key := range []string{"router_solicitations", "accept_dad"} {
			if err := sysctl("net.ipv6.conf."+bridgeName+"."+key, "0"); err != nil {
				return err
			}
		}
		return netlink.LinkSetUp(bridge)
	})
	if n.noMulticast {
		n.Drop("meta pkttype multicast meta l4proto udp")
	}
	return n
}

// address returns the network's nth addresses, counting from 1.
func (n *Net) address(nth int) (v4, v6 netip.Addr) {
	n.lab.t.Helper()
	v4 = n.subnet4.Addr()
	for range nth {
		v4 = v4.Next()
	}
	if !n.subnet4.Contains(v4.Next()) {
		n.lab.t.Fatalf("lab: %v is full; give the network a larger Subnet", n.subnet4)
	}
	if n.subnet6.IsValid() {
		raw := n.subnet6.Addr().As16()
		raw[14], raw[15] = byte(nth>>8), byte(nth)
		if n.routed { // a /48 each, since libp2p limits connections by prefix
			raw[4], raw[5] = raw[14], raw[15]
		}
		v6 = netip.AddrFrom16(raw)
	}
	return v4, v6
}

// Drop silently drops the frames that enter the network and fit an nftables
// match, such as "udp length > 1300", until undo is called.
func (n *Net) Drop(match string) (undo func()) {
	n.lab.t.Helper()
	return n.bridge.addTable("bridge", "prerouting", match+" drop").remove
}

// Partition cuts the hosts off from all others on the network, though not
// from each other, until heal is called.
func (n *Net) Partition(hosts ...*Host) (heal func()) {
	n.lab.t.Helper()
	var ports, v4, v6 []string
	for _, h := range hosts {
		for _, link := range h.links {
			if link.net != n {
				continue
			}
			ports = append(ports, link.port)
			if link.IPv4.IsValid() {
				v4 = append(v4, link.IPv4.String())
			}
			if link.IPv6.IsValid() {
				v6 = append(v6, link.IPv6.String())
			}
		}
	}
	if n.routed {
		return n.bridge.Firewall("forward", append(crossing("ip saddr", "ip daddr", v4), crossing("ip6 saddr", "ip6 daddr", v6)...)...)
	}
	return n.bridge.addTable("bridge", "forward", crossing("iifname", "oifname", ports)...).remove
}

// crossing returns rules that drop a packet with exactly one end in side.
func crossing(from, to string, side []string) []string {
	if len(side) == 0 {
		return nil
	}
	const rule = "%[1]s { %[3]s } %[2]s != { %[3]s } drop"
	set := strings.Join(side, ", ")
	return []string{fmt.Sprintf(rule, from, to, set), fmt.Sprintf(rule, to, from, set)}
}
