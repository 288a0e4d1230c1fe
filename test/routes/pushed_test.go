package routes

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// The LAN's router answers for the networks that it hands out, so whatever it draws there shows by the address that a mirror sees.
func TestWhatDHCPAndRoutersHandOutDrawsNothingOutOfTheTunnel(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("dnsmasq", "dhclient")
	web := l.Host("web", l.Internet())
	serveMirror(web)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	office6 := netip.PrefixFrom(inside.IPv6, 64).Masked()
	exit := gateway.Start("--advertise-exit", "--advertise-routes", office+","+office6.String())

	lan := l.LAN(lab.NoMulticast)
	cafe, laptop := l.Host("cafe", lan), l.Host("laptop", lan)
	cafe.Attach(l.Internet())
	serveMirror(cafe)
	cafe.Run("sh", "-ec", fmt.Sprintf(`ip address add 192.99.0.1/16 dev eth0; ip address add 3fff:99::1/64 dev eth0 nodad
		ip address add %v dev lo; ip address add %v/64 dev eth0 nodad`, s.printer.IPv4(), s.printer.IPv6()))
	for _, key := range []string{"ipv4.ip_forward", "ipv6.conf.all.forwarding", "ipv4.conf.eth0.proxy_arp"} {
		cafe.Sysctl("net."+key, "1")
	}
	cafe.Sysctl("net.ipv4.neigh.eth0.proxy_delay", "0")
	cafe.Nft(`table inet cafe { chain out { type nat hook postrouting priority srcnat; oifname eth1 masquerade; }; }`)
	// The lease is in a public /8 that holds the web server. Half of the office is said to be
	// behind the router, and the IPv6 office to be on the link, with no address to take from it.
	cafe.Spawn("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping", "--interface=eth0",
		"--dhcp-range=192.99.0.50,192.99.0.50,255.255.0.0", "--dhcp-option=option:netmask,255.0.0.0",
		"--dhcp-option=121,0.0.0.0/0,192.99.0.1,192.168.50.0/25,192.99.0.1",
		"--dhcp-range=3fff:99::,ra-only", fmt.Sprintf("--dhcp-range=%v,%[1]v,64", office6.Addr().Next()), "--enable-ra").WaitLog("DHCP, IP range", lab.Patience)
	laptop.Run("sh", "-ec", `ip address flush eth0; ip link set eth0 down; ip link set eth0 up
		mkdir /var/lib/dhcp; dhclient -1 --no-pid eth0`)
	for _, mirror := range []netip.Addr{web.IPv4(), web.IPv6()} {
		own := cafe.IPv4()
		if mirror.Is6() {
			own = cafe.IPv6()
		}
		waitSeenAs(l, laptop, mirror, own)
	}
	if routes := laptop.Run("sh", "-c", "ip route; ip -6 route"); !strings.Contains(routes, "192.0.0.0/8 dev") ||
		!strings.Contains(routes, "192.168.50.0/25 via") || !strings.Contains(routes, office6.String()+" dev") {
		t.Fatalf("the laptop took only these routes:\n%s", routes)
	}

	// The /8 holds the gateway too, which the router answers for.
	client := laptop.Start("--exit-node", "gateway", "--accept-routes", exit.Bootstrap())
	waitSeenAs(l, laptop, web.IPv4(), gateway.IPv4())
	waitSeenAs(l, laptop, web.IPv6(), gateway.IPv6())
	waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)
	waitSeenAs(l, laptop, s.printer.IPv6(), inside.IPv6)
	router, own := netip.MustParseAddr("192.99.0.1"), netip.MustParseAddr("192.99.0.50")
	waitSeenAs(l, laptop, router, own)

	client.Kill()
	for _, mirror := range []netip.Addr{web.IPv4(), s.printer.IPv6()} {
		wantBlocked(t, laptop, mirror)
	}
	waitSeenAs(l, laptop, router, own)
}

func TestASubnetStaysClosedWhenItsRouterIsGone(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	router := gateway.Start("--advertise-routes", office)
	home := l.NAT(l.Internet(), lab.Ordinary)
	laptop := l.Host("laptop", home.LAN)
	client := laptop.Start("--accept-routes", router.Bootstrap())
	waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)

	leaked := home.Count("prerouting", "ip daddr "+s.printer.IPv4().String())
	pinger := laptop.StartPing(s.printer.IPv4(), silence/100)
	router.Stop()
	waitRoute(client, office, "", 0)
	wantBlocked(t, laptop, s.printer.IPv4())
	if leaked() > 0 {
		t.Fatalf("%d packets left by the default route", leaked())
	}
	client.WaitWarning("subnet-unavailable", lab.Patience)
	router.Start()
	waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)

	client.Stop()
	l.Wait("the host to be as it was", lab.Patience, func() bool { return leaked() > 0 })
	pinger.Stop()
}

// The resolver on the host can ask nobody before the exit is there, and the daemon needs it to find the exit.
func TestAnExitIsFoundByNameBehindALocalResolver(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("dnsmasq")
	gateway := l.Host("gateway", l.Internet())
	exit := gateway.Start("--advertise-exit", "--port", "4001")
	home := l.NAT(l.Internet(), lab.Ordinary)
	serveDNS(home.Host, gateway.IPv4())
	laptop := l.Host("laptop", home.LAN)
	upstream := strings.Fields(laptop.Run("ip", "route", "show", "default"))[2]
	laptop.Spawn("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--cache-size=0", "--server="+upstream).WaitLog("using nameserver", lab.Patience)
	laptop.WriteFile("etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:1\n")

	client := laptop.Start("--exit-node", "gateway")
	client.Kill() // so that the block is there before the first question
	client.Args = append(client.Args, "--discovery-bootstrap-peers", "/dns4/example.com/udp/4001/quic-v1/p2p/"+exit.ID())
	client.Start().WaitPath(exit, "direct", lab.Patience)
}

func TestARevokedNodeSaysHowToLiftTheBlock(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	admin := l.Host("admin", l.Internet()).Daemon("--advertise-exit")
	admin.Token = admin.CLI("network", "create")
	admin.Start()
	client := l.Host("laptop", l.Internet()).Daemon("--exit-node", admin.ID())
	client.Token = admin.CLI("invite")
	l.WaitSettled(lab.Patience, admin, client.Start())
	client.WaitFor("no word of a block", lab.Patience, func(s lab.Status) bool { return s.Warning("traffic-blocked") == "" })
	admin.CLI("revoke", client.ID())
	if advice := client.WaitWarning("traffic-blocked", lab.Patience); !strings.Contains(advice, "stop this daemon") {
		t.Errorf("the advice is %q", advice)
	}
}

func TestAPortThatTheHostForwardsToASubnetOrAMemberLeaksNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	router := gateway.Start("--address", "10.1.0.1/24", "--advertise-routes", office)
	home := l.NAT(l.Internet(), lab.Ordinary)
	server, visitor := l.Host("server", home.LAN), l.Host("visitor", home.LAN)
	server.Sysctl("net.ipv4.ip_forward", "1")
	service := asService(server.Daemon("--address", "10.1.0.2/24", "--accept-routes", router.Bootstrap())).Start()
	waitSeenAs(l, server, s.printer.IPv4(), inside.IPv4)
	member := router.IPv4()
	server.WaitPing(member, lab.Patience)
	l.Wait("the overlay to be on record", lab.Patience, func() bool { return server.Try("grep", "10.1.0.0/24", "/var/lib/edgevpn/block.json").OK() })

	forwardTo := func(to netip.Addr) {
		server.Nft(`table ip ports; delete table ip ports; table ip ports {
			chain prerouting { type nat hook prerouting priority dstnat; tcp dport 80 dnat to ` + to.String() + `; }
			chain postrouting { type nat hook postrouting priority srcnat; ct status dnat masquerade; }
		}`)
	}
	leaked := home.Count("prerouting", "tcp dport 80")
	forwardTo(s.printer.IPv4())
	l.Wait("the port to lead somewhere", lab.Patience, func() bool { return seenWithin(visitor, server.IPv4(), silence) == inside.IPv4 || leaked() > 0 })
	if leaked() > 0 {
		t.Fatalf("%d packets left by the default route", leaked())
	}

	service.Stop()
	for _, to := range []netip.Addr{s.printer.IPv4(), member} {
		forwardTo(to)
		if wantBlocked(t, visitor, server.IPv4()); leaked() > 0 {
			t.Fatalf("%d packets for %v left by the default route while the service was stopped", leaked(), to)
		}
	}
}
