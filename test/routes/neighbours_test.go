package routes

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// wireGuard sets a provider up, and returns the path of a wg-quick configuration that sends it all of a client's IPv4.
func wireGuard(l *lab.Lab, client *lab.Host) (provider *lab.Host, config string) {
	l.Require("wg-quick", "wireguard-go")
	provider = l.Host("provider", l.Internet())
	keys := strings.Fields(provider.Run("sh", "-ec", `for end in 1 2; do key=$(wg genkey); echo $key; echo $key | wg pubkey; done`))
	provider.Run("wg-quick", "up", provider.WriteFile("wg0.conf", fmt.Sprintf(
		"[Interface]\nPrivateKey=%s\nAddress=10.64.0.1/24\nListenPort=51820\n[Peer]\nPublicKey=%s\nAllowedIPs=10.64.0.2/32\n", keys[0], keys[3])))
	provider.Sysctl("net.ipv4.ip_forward", "1")
	provider.Nft("table ip provider { chain out { type nat hook postrouting priority srcnat; iifname wg0 masquerade; }; }")
	return provider, client.WriteFile("wg0.conf", fmt.Sprintf(
		"[Interface]\nPrivateKey=%s\nAddress=10.64.0.2/32\n[Peer]\nPublicKey=%s\nAllowedIPs=0.0.0.0/0\nEndpoint=%v:51820\n", keys[2], keys[1], provider.IPv4()))
}

func TestWgQuickWorksBesideSubnetsAndAnExitInEitherOrder(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, s, home := l.Host("web", l.Internet()), newSite(l, office, "printer"), newSite(l, "192.168.60.0/24", "television")
	serveMirror(web)
	gateway, inside := s.router("gateway")
	router := gateway.Start("--advertise-routes", office, "--advertise-exit")
	laptop, atHome := home.router("laptop")
	laptop.Link().Drop("ether type ip6")
	laptop.Sysctl("net.ipv4.conf.all.rp_filter", "1")
	provider, config := wireGuard(l, laptop)
	before := laptop.Run("ip", "rule")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(laptop.Run("ip", "rule"))
		}
	})
	works := func(internetBy *lab.Host) {
		t.Helper()
		waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)
		waitSeenAs(l, laptop, web.IPv4(), internetBy.IPv4())
		waitSeenAs(l, laptop, home.printer.IPv4(), atHome.IPv4)
	}

	client := laptop.Start("--env-file", laptop.WriteFile("env", "EDGEVPNACCEPTROUTES=true\n"), router.Bootstrap())
	works(laptop)
	laptop.Run("wg-quick", "up", config)
	works(provider)
	client.Stop()
	waitSeenAs(l, laptop, web.IPv4(), provider.IPv4())
	client.Start()
	works(provider)

	laptop.WriteFile("env", "EDGEVPNACCEPTROUTES=true\nEDGEVPNEXITNODE=gateway\n")
	client.Signal(syscall.SIGHUP)
	works(gateway)
	laptop.Run("wg-quick", "down", config)
	works(gateway)
	laptop.Run("wg-quick", "up", config)
	works(gateway)
	laptop.Run("wg-quick", "down", config)
	client.Stop()
	if after := laptop.Run("ip", "rule"); after != before {
		t.Errorf("the rules were found as\n%s", before)
	}
}

// The rules are those that Tailscale makes when it uses an exit node.
func TestAVPNThatHidesTheMainTableLeavesUsTheOverlayAndTheSubnets(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	router := gateway.Start("--advertise-routes", "192.168.0.0/16")
	serveMirror(gateway)
	other := newSite(l, "192.168.60.0/24", "peer")
	laptop, toOther := other.router("laptop")
	client := laptop.Start("--accept-routes", router.Bootstrap())
	waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)

	laptop.Run("sh", "-ec", `ip route add default via 192.0.0.129 dev eth1 onlink table 52
		ip route add 192.168.60.0/24 dev eth0 table 52; ip route delete 192.168.60.0/24
		ip rule add priority 5210 fwmark 0x80000/0xff0000 lookup main; ip rule add priority 5270 lookup 52`)
	waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)
	waitSeenAs(l, laptop, router.IPv4(), client.IPv4())
	waitSeenAs(l, laptop, other.printer.IPv4(), toOther.IPv4)
}

func TestAnotherVPNLeavesTheOverlayToAMemberWithoutRoutes(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	server, laptop := l.Host("server", lan), l.Host("laptop", lan)
	serveMirror(server)
	laptop.Run("sh", "-ec", `ip link add other0 type veth peer other1; ip link set other0 up; ip link set other1 up
		ip route add 10.0.0.0/8 dev other0 table 52; ip rule add priority 5270 lookup 52`)
	rules := func() string { return laptop.Run("sh", "-c", "ip rule; ip -6 rule") }
	before := rules()
	member, client := server.Daemon("--address", "10.1.0.1/24"), laptop.Daemon("--address", "10.1.0.2/24")
	l.StartAll(member, client)
	waitSeenAs(l, laptop, member.IPv4(), client.IPv4())

	laptop.Run("ip", "route", "flush", "table", "52")
	l.Wait("our rule to go", lab.Patience, func() bool { return rules() == before })
	laptop.Run("sh", "-ec", "ip route add throw "+server.IPv4().String()+" table 52; ip route add default dev other0 table 52")
	waitSeenAs(l, laptop, member.IPv4(), client.IPv4())
	if client.Stop(); rules() != before {
		t.Errorf("the rules were left as\n%s", rules())
	}
}

func TestNetworkdLeavesTheRulesAndRoutesAlone(t *testing.T) {
	t.Parallel()
	const networkd = "/lib/systemd/systemd-networkd"
	l := lab.New(t)
	l.Require(networkd)
	l.RequireUsers()
	laptop := l.Host("laptop", l.LAN())
	client := laptop.Start("--exit-node", "gateway")
	ours := func() string {
		return laptop.Run("sh", "-c", `{ ip rule; ip -6 rule; ip route show table all; } | grep -E '(table|lookup) [0-9]{10}'`)
	}
	client.IPv4()
	l.Wait("the routes", lab.Patience, func() bool { return strings.Count(ours(), "default") == 2 })
	client.Signal(syscall.SIGSTOP) // so that it puts nothing back
	before := ours()

	laptop.Run("sh", "-ec", "ip rule add priority 9000 to 10.9.9.9 lookup 99; ip route add throw 10.9.9.9 table 99")
	laptop.WriteFile("run/systemd/network/lan.network", "[Match]\nName=new0\n[Network]\nAddress=10.5.5.5/24\n")
	laptop.Run("mount", "--bind", laptop.WriteFile("passwd", "root:x:0:0::/:/bin/sh\nsystemd-network:x:101:101::/:/bin/sh\n"), "/etc/passwd")
	laptop.Run("mount", "-o", "remount,bind,ro", "/sys") // or it would wait for udev
	laptop.Spawn(networkd).WaitLog("Enumeration completed", lab.Patience)
	laptop.Run("sh", "-ec", "ip link add new0 type veth peer new1; ip link set new1 up") // it clears up whenever it configures a link
	l.Wait("networkd to remove what it takes for foreign", lab.Patience, func() bool {
		return !strings.Contains(laptop.Run("sh", "-c", "ip rule; ip route show table all"), "10.9.9.9")
	})
	l.Always("our rules and routes to stay", silence, func() bool { return ours() == before })
}

func TestContainerNetworksTakeOurMarkForNoneOfTheirs(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("iptables-nft")
	gateway, laptop := l.Host("gateway", l.Internet()), l.Host("laptop", l.Internet())
	hub := gateway.Start("--port", "4001")
	// These are the bits of CNI's portmap, Kubernetes, Cilium, mwan3, Tailscale and Calico.
	laptop.Run("iptables-nft", "-t", "nat", "-A", "POSTROUTING", "-m", "mark", "--mark", "0x2000/0x2000", "-j", "MASQUERADE")
	theirs := laptop.Count("postrouting", "meta l4proto { tcp, udp } meta mark & 0xffffff80 != 0")
	serveDNS(laptop, gateway.IPv4())
	laptop.Firewall("input", "udp dport 53 ip saddr != 127.0.0.0/8 drop") // as systemd-resolved's stub has it
	laptop.WriteFile("etc/resolv.conf", "nameserver 127.0.0.1\n")
	laptop.Start("--accept-routes", "--discovery-bootstrap-peers", "/dns4/example.com/tcp/4001/p2p/"+hub.ID())
	laptop.WaitPing(hub.IPv4(), lab.Patience)
	if theirs() > 0 {
		t.Errorf("%d packets had a bit of another program's", theirs())
	}
}

func TestWhatTheReleaseLeftInACrashIsTakenOver(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, gateway, laptop := l.Host("web", l.Internet()), l.Host("gateway", l.Internet()), l.Host("laptop", l.Internet())
	serveMirror(web)
	laptop.Sysctl("net.ipv4.conf.all.rp_filter", "1")
	before := settings(laptop)
	client := laptop.Daemon("--exit-node", "gateway", gateway.Start("--advertise-exit").Bootstrap())
	client.Binary = l.Released()
	client.Start()
	waitSeenAs(l, laptop, web.IPv4(), gateway.IPv4())
	leaked, pinger := inTheClear(web, laptop, ""), laptop.StartPing(web.IPv4(), silence/100)
	client.Kill()

	client.Binary = l.Binary()
	client.Start()
	waitSeenAs(l, laptop, web.IPv4(), gateway.IPv4())
	if pinger.Stop(); leaked() > 0 {
		t.Errorf("%d packets left beside the tunnel", leaked())
	}
	if left := laptop.Run("sh", "-c", "ip rule; ip -6 rule; nft list ruleset"); strings.Contains(left, "0x2000") || strings.Contains(left, "0x00002000") {
		t.Errorf("the former mark is still in\n%s", left)
	}
	client.Stop()
	wantSettings(t, laptop, before)
}
