package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Link is the cable between a host and a network.
type Link struct {
	Name       string     // the interface on the host: eth0, eth1, ...
	IPv4, IPv6 netip.Addr // the zero address means none

	host *Host
	net  *Net
	port string // the interface on the bridge

	wires []*wire // nil unless the link is emulated
}

// Attach plugs the host into one more network. If that has a router, it
// becomes the host's default route.
func (h *Host) Attach(n *Net) *Link {
	h.lab.t.Helper()
	n.taken++
	return h.attach(n, n.taken)
}

func (h *Host) attach(n *Net, nth int) *Link {
	h.lab.t.Helper()
	k := &Link{Name: fmt.Sprint("eth", len(h.links)), host: h, net: n, port: fmt.Sprint("port", h.lab.next())}
	if h.emulated {
		k.addTaps()
	} else {
		n.bridge.must("add a port", k.addPort)
	}
	h.must("raise "+k.Name, func() error {
		// Duplicate address detection would hold IPv6 back for a second.
		if n.carriesIPv6() {
			if err := sysctl("net.ipv6.conf."+k.Name+".accept_dad", "0"); err != nil {
				return err
			}
		}
		return withLink(k.Name, netlink.LinkSetUp)
	})
	h.lab.Wait("a carrier on "+k.Name+" of "+h.Name, Patience, func() bool {
		return h.hasCarrier(k.Name) && n.bridge.hasCarrier(k.port) && n.bridge.hasCarrier(bridgeName)
	})
	k.configure(nth)
	h.links = append(h.links, k)
	return k
}

// carriesIPv6 is false for small frames: the kernel then gives a link no IPv6 at all.
func (n *Net) carriesIPv6() bool { return n.mtu >= 1280 }

func (k *Link) addPort() error {
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.MasterIndex = k.port, k.net.mtu, bridge.Attrs().Index
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = k.Name, netlink.NsFd(k.host.net.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return err
	}
	return netlink.LinkSetUp(veth)
}

func (h *Host) hasCarrier(name string) (up bool) {
	h.lab.t.Helper()
	h.withLink(name, func(link netlink.Link) error {
		up = link.Attrs().RawFlags&unix.IFF_RUNNING != 0
		return nil
	})
	return up
}

// configure gives the link the network's nth addresses and its default routes.
func (k *Link) configure(nth int) {
	k.host.lab.t.Helper()
	k.IPv4, k.IPv6 = k.net.address(nth)
	if k.host.noIPv4 {
		k.IPv4 = netip.Addr{}
	}
	if k.host.noIPv6 || !k.net.carriesIPv6() {
		k.IPv6 = netip.Addr{}
	}
	k.host.must("address "+k.Name, func() error {
		return errors.Join(
			addAddress(k.Name, k.prefix(k.IPv4)), k.setGateway(k.IPv4, k.net.gateway4),
			addAddress(k.Name, k.prefix(k.IPv6)), k.setGateway(k.IPv6, k.net.gateway6))
	})
}

// prefix returns one of the link's addresses with the length of its subnet.
func (k *Link) prefix(addr netip.Addr) netip.Prefix {
	switch {
	case k.net.routed:
		return netip.PrefixFrom(addr, addr.BitLen())
	case addr.Is4():
		return netip.PrefixFrom(addr, k.net.subnet4.Bits())
	default:
		return netip.PrefixFrom(addr, k.net.subnet6.Bits())
	}
}

func (k *Link) setGateway(own, gateway netip.Addr) error {
	if !own.IsValid() || !gateway.IsValid() {
		return nil
	}
	return withLink(k.Name, func(link netlink.Link) error {
		return netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK)})
	})
}

func addAddress(name string, prefix netip.Prefix) error {
	return changeAddress(netlink.AddrAdd, name, prefix)
}

func changeAddress(change func(netlink.Link, *netlink.Addr) error, name string, prefix netip.Prefix) error {
	if !prefix.IsValid() {
		return nil
	}
	return withLink(name, func(link netlink.Link) error {
		ipNet := &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
		return change(link, &netlink.Addr{IPNet: ipNet, Flags: unix.IFA_F_NODAD})
	})
}

func withLink(name string, f func(netlink.Link) error) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return f(link)
}

func (h *Host) withLink(name string, f func(netlink.Link) error) {
	h.lab.t.Helper()
	h.must("interface "+name, func() error { return withLink(name, f) })
}

// Remove unplugs the link: its interface, addresses and routes disappear.
func (k *Link) Remove() {
	k.host.lab.t.Helper()
	k.host.withLink(k.Name, netlink.LinkDel)
}

// Renumber replaces the link's addresses with ones that were never used.
func (k *Link) Renumber() {
	k.host.lab.t.Helper()
	k.host.must("remove the addresses of "+k.Name, func() error {
		return errors.Join(
			changeAddress(netlink.AddrDel, k.Name, k.prefix(k.IPv4)),
			changeAddress(netlink.AddrDel, k.Name, k.prefix(k.IPv6)))
	})
	k.net.taken++
	k.configure(k.net.taken)
}

// SetMTU sets the MTU at both ends. Larger frames from others vanish.
func (k *Link) SetMTU(mtu int) {
	k.host.lab.t.Helper()
	set := func(link netlink.Link) error { return netlink.LinkSetMTU(link, mtu) }
	k.host.withLink(k.Name, set)
	k.net.bridge.withLink(k.port, set)
}

// Shape limits each direction to a rate, behind a queue of 20 ms.
func (k *Link) Shape(bitsPerSecond int64) {
	k.host.lab.t.Helper()
	const largestFrame = 128 << 10 // with room for a segmentation offload's 64 kB
	burst := max(bitsPerSecond/8/250, largestFrame)
	tbf := []string{"root", "tbf", "rate", fmt.Sprint(bitsPerSecond, "bit"), "burst", strconv.FormatInt(burst, 10), "latency", "20ms"}
	k.host.Run("tc", append([]string{"qdisc", "replace", "dev", k.Name}, tbf...)...)
	k.net.bridge.Run("tc", append([]string{"qdisc", "replace", "dev", k.port}, tbf...)...)
}

// Segment makes the host cut its offloaded batches into wire-sized packets
// before they leave. Without it a batch crosses the lab as one large frame,
// which is what rules, counters and captures then see.
func (k *Link) Segment() {
	k.host.lab.t.Helper()
	k.host.lab.Require("ethtool")
	k.host.Run("ethtool", "-K", k.Name, "tso", "off", "tx-udp-segmentation", "off")
}

// Drop silently drops the frames to and from the host that fit an nftables
// match, such as "meta l4proto udp", until undo is called. An empty match
// drops everything.
func (k *Link) Drop(match string) (undo func()) {
	k.host.lab.t.Helper()
	from := k.net.bridge.addTable("bridge", "prerouting", "iifname "+k.port+" "+match+" drop")
	to := k.net.bridge.addTable("bridge", "postrouting", "oifname "+k.port+" "+match+" drop")
	return func() {
		from.remove()
		to.remove()
	}
}

// Traffic is an interface's counters, as its host sees them.
type Traffic struct{ RxBytes, TxBytes, RxPackets, TxPackets uint64 }

// Bytes returns the bytes of both directions.
func (t Traffic) Bytes() uint64 { return t.RxBytes + t.TxBytes }

// Since returns the traffic after an earlier reading.
func (t Traffic) Since(earlier Traffic) Traffic {
	return Traffic{
		RxBytes: t.RxBytes - earlier.RxBytes, TxBytes: t.TxBytes - earlier.TxBytes,
		RxPackets: t.RxPackets - earlier.RxPackets, TxPackets: t.TxPackets - earlier.TxPackets,
	}
}

// Traffic reads the link's counters, which include Ethernet headers.
func (k *Link) Traffic() Traffic {
	k.host.lab.t.Helper()
	return k.host.Traffic(k.Name)
}

// Traffic reads the counters of any interface, such as "edgevpn0".
func (h *Host) Traffic(name string) (t Traffic) {
	h.lab.t.Helper()
	h.withLink(name, func(link netlink.Link) error {
		s := link.Attrs().Statistics
		t = Traffic{RxBytes: s.RxBytes, TxBytes: s.TxBytes, RxPackets: s.RxPackets, TxPackets: s.TxPackets}
		return nil
	})
	return t
}
