package routes

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// addContainer puts a host behind a bridge of the engine's, with NAT, as Docker does.
func addContainer(l *lab.Lab, engine *lab.Host) *lab.Host {
	container := l.Host("container", nil)
	inside := container.Spawn("sleep", "infinity")
	l.Wait("the container's process", lab.Patience, func() bool {
		return container.Try("grep", "-q", "^sleep", fmt.Sprintf("/proc/%d/comm", inside.PID())).OK()
	})
	engine.Run("sh", "-ec", fmt.Sprintf(`
		ip link add docker0 up type bridge; ip link add veth0 up master docker0 type veth peer eth0 netns %d
		ip address add 172.17.0.1/16 dev docker0; ip address add fd17::1/64 dev docker0 nodad`, inside.PID()))
	container.Run("sh", "-ec", `ip link set eth0 up; ip address add 172.17.0.2/16 dev eth0; ip address add fd17::2/64 dev eth0 nodad
		ip route add default via 172.17.0.1; ip route add default via fd17::1`)
	engine.Sysctl("net.ipv4.ip_forward", "1")
	engine.Nft(`table ip engine {
		chain prerouting { type nat hook prerouting priority dstnat; ip daddr 10.1.0.1 tcp dport 8080 dnat to 172.17.0.2:80; }
		chain postrouting { type nat hook postrouting priority srcnat; ip saddr 172.17.0.0/16 oifname != docker0 masquerade; }
	}`)
	return container
}

// withoutNftables has another process own the tables that the daemon would write, so that the kernel refuses them.
func withoutNftables(l *lab.Lab, h *lab.Host) {
	h.Spawn("sh", "-c", `{
		for table in "inet edgevpn.guard.edgevpn0" "arp edgevpn.guard.edgevpn0" "inet edgevpn.block"; do echo "add table $table { flags owner; }"; done
		sleep infinity
	} | nft -i`)
	l.Wait("the tables to be taken", lab.Patience, func() bool { return strings.Count(h.Nft("list tables"), "edgevpn.") == 3 })
}

func TestOverlayAddressesAreReachedAndBelievedOnlyThroughTheTunnel(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"read-only-parameters", "library", "no-nftables"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			lan := l.LAN()
			server, neighbour := l.Host("server", lan), l.Host("neighbour", lan)
			member := l.Host("member", lan).Start("--address", "10.1.0.2/24")
			serveMirror(server)
			serveMirror(member.Host)
			d, own4 := server.Daemon("--address", "10.1.0.1/24"), netip.MustParseAddr("10.1.0.1")
			switch kind {
			case "library":
				d.Binary = filepath.Join(filepath.Dir(l.Binary()), "embedded")
			case "no-nftables":
				withoutNftables(l, server)
			default:
				d.Wrapper = readOnlyParameters()
			}
			rules := func() string {
				return server.Run("sh", "-c", "ip rule; ip -6 rule; nft list tables | grep edgevpn || true")
			}
			before := rules()
			d.Launch()
			waitSeenAs(l, member.Host, own4, member.IPv4())
			own6 := netip.MustParsePrefix(strings.Fields(server.Run("ip", "-6", "-brief", "address", "show", "edgevpn0"))[2]).Addr()
			waitSeenAs(l, member.Host, own6, member.IPv6())
			waitSeenAs(l, server, own4, own4)
			server.Try("nft", "flush ruleset") // as a reload of the host's firewall does

			container := addContainer(l, server)
			serveMirror(container)
			waitSeenAs(l, container, own4, netip.MustParseAddr("172.17.0.2"))
			waitSeenAs(l, container, own6, netip.MustParseAddr("fd17::2"))
			waitSeenAs(l, container, member.IPv4(), own4)
			if seen := readLine(member.Host.Dial("tcp", "10.1.0.1:8080")); seen != member.IPv4().String() {
				t.Errorf("the container's published port sees the member as %q", seen)
			}

			for _, f := range []struct{ own, member, server, neighbour netip.Addr }{
				{own4, member.IPv4(), server.IPv4(), neighbour.IPv4()}, {own6, member.IPv6(), server.IPv6(), neighbour.IPv6()},
			} {
				neighbour.Run("ip", "route", "add", f.own.String(), "dev", "eth0")
				wantBlocked(t, neighbour, f.own)
				if entry := neighbour.Run("ip", "neighbour", "show", f.own.String()); strings.Contains(entry, "lladdr") {
					t.Errorf("the LAN is told where the overlay address is: %s", entry)
				}
				neighbour.Run("ip", "route", "replace", f.own.String(), "via", f.server.String())
				wantBlocked(t, neighbour, f.own)
				wantOnlyTheTrueSource(t, neighbour, server, f.member, f.neighbour, f.server)
			}
			d.Stop()
			if after := rules(); after != before {
				t.Errorf("the host was left with\n%s\nand was found with\n%s", after, before)
			}
		})
	}
}

// wantOnlyTheTrueSource sends a datagram from a member's address and then one from the sender's own, and wants the second first.
func wantOnlyTheTrueSource(t *testing.T, sender, receiver *lab.Host, member, own, to netip.Addr) {
	t.Helper()
	inbox := receiver.ListenPacket("udp", netip.AddrPortFrom(to, 0).String())
	sender.Run("ip", "address", "add", member.String(), "dev", "lo")
	sender.WaitPing(to, lab.Patience)
	for _, source := range []netip.Addr{member, own} {
		if _, err := sender.ListenPacket("udp", netip.AddrPortFrom(source, 0).String()).WriteTo([]byte("hello"), inbox.LocalAddr()); err != nil {
			t.Fatal(err)
		}
	}
	_ = inbox.SetDeadline(time.Now().Add(lab.Patience))
	if _, from, err := inbox.ReadFrom(make([]byte, 16)); err != nil || netip.MustParseAddrPort(from.String()).Addr().Unmap() != own {
		t.Errorf("the first datagram from the LAN is from %v (%v), want %v", from, err, own)
	}
}

func TestTwoNetworksAndALANInsideTheOverlayShareAHost(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(lab.Subnet("10.1.7.0/24"))
	server, peer := l.Host("server", lan), l.Host("peer", lan)
	serveMirror(server)
	second := l.NewToken()
	var daemons []*lab.Daemon
	for i, h := range []*lab.Host{server, peer} {
		other := h.Daemon("--interface", "second0", "--address", fmt.Sprintf("10.2.0.%d/24", i+1))
		other.Token = second
		daemons = append(daemons, h.Daemon("--address", fmt.Sprintf("10.1.0.%d/16", i+1)), other)
	}
	l.StartAll(daemons...)
	waitSeenAs(l, peer, daemons[0].IPv4(), daemons[2].IPv4())
	waitSeenAs(l, peer, daemons[1].IPv4(), daemons[3].IPv4())
	waitSeenAs(l, peer, server.IPv4(), peer.IPv4())

	// A route, such as DHCP can push, draws no member's traffic out of the tunnel.
	leaked := server.Link().CaptureUDP()
	peer.Run("ip", "route", "add", "10.2.0.1", "via", server.IPv4().String(), "proto", "dhcp")
	for _, to := range []string{"10.2.0.1:9", netip.AddrPortFrom(server.IPv4(), 9).String()} {
		fmt.Fprint(peer.Dial("udp", to), "hello")
	}
	l.Wait("the LAN's datagram", lab.Patience, func() bool {
		return slices.ContainsFunc(leaked(), func(d lab.Datagram) bool { return d.To == netip.AddrPortFrom(server.IPv4(), 9) })
	})
	if slices.ContainsFunc(leaked(), func(d lab.Datagram) bool { return d.To.Addr() == daemons[1].IPv4() }) {
		t.Error("a datagram for a member left in the clear")
	}

	// One network's end takes nothing of the other's with it, and a crash leaves nothing.
	daemons[0].Kill()
	daemons[2].Stop()
	peer.Run("ip", "route", "delete", "10.2.0.1")
	waitSeenAs(l, peer, daemons[1].IPv4(), daemons[3].IPv4())
	if tables := server.Nft("list tables"); strings.Contains(tables, "edgevpn0") || !strings.Contains(tables, "second0") {
		t.Errorf("the tables are %s", tables)
	}
}

func TestAStoppedServiceKeepsTheOverlayClosed(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"nftables", "no-nftables"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			lan := l.LAN()
			server, router := l.Host("server", lan), l.Host("router", lan)
			member := l.Host("member", lan).Start("--address", "10.1.0.2/24")
			for _, gateway := range []netip.Addr{router.IPv4(), router.IPv6()} {
				server.Run("ip", "route", "add", "default", "via", gateway.String())
			}
			// Many LANs are numbered from the same /8 as the overlay.
			near := func(h *lab.Host, addr string) netip.Addr {
				h.Run("ip", "address", "add", addr+"/24", "dev", "eth0")
				return netip.MustParseAddr(addr)
			}
			nearServer, nearRouter := near(server, "10.77.0.1"), near(router, "10.77.0.2")
			if kind == "no-nftables" {
				withoutNftables(l, server)
			}
			service := asService(server.Daemon("--address", "10.1.0.1/24"))
			service.Start().WaitWarning("unit-outdated", lab.Patience)
			server.WaitPing(member.IPv4(), lab.Patience)
			l.Wait("the address to be on record", lab.Patience, func() bool { return server.Try("grep", "10.1.0.0/24", "/var/lib/edgevpn/block.json").OK() })

			leaked4, leaked6 := router.Count("prerouting", "ip daddr "+member.IPv4().String()), router.Count("prerouting", "ip6 daddr "+member.IPv6().String())
			service.Stop()
			for _, to := range []netip.Addr{member.IPv4(), member.IPv6()} {
				wantBlocked(t, server, to)
			}
			if leaked4() > 0 || leaked6() > 0 {
				t.Errorf("%d packets of IPv4 and %d of IPv6 left by the default route", leaked4(), leaked6())
			}
			if kind == "nftables" {
				wantOnlyTheTrueSource(t, router, server, member.IPv4(), router.IPv4(), server.IPv4())
				wantOnlyTheTrueSource(t, router, server, member.IPv6(), router.IPv6(), server.IPv6())
				wantOnlyTheTrueSource(t, router, server, member.IPv4().Next(), nearRouter, nearServer)
			}
			service.Start()
			server.WaitPing(member.IPv4(), lab.Patience)
			server.WaitPing(member.IPv6(), lab.Patience)
		})
	}
}
