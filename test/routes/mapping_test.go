package routes

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// under returns the address that is at addr's place in a prefix, whose length is a multiple of 8.
func under(offered string, addr netip.Addr) netip.Addr {
	prefix, raw := netip.MustParsePrefix(offered), addr.AsSlice()
	copy(raw, prefix.Addr().AsSlice()[:prefix.Bits()/8])
	mapped, _ := netip.AddrFromSlice(raw)
	return mapped
}

func TestTwoHomesWithTheSameAddressesReachEachOther(t *testing.T) {
	t.Parallel()
	const home, east4, east6 = "192.168.1.0/24", "10.21.1.0/24", "fd21:1::/64"
	l := lab.New(t)
	eastSite, westSite := newSite(l, home, "printer"), newSite(l, home, "till")
	printer, till := eastSite.printer, westSite.printer
	serveDNS(printer, printer.IPv4())
	eastHost, eastInside := eastSite.router("east")
	westHost, westInside := westSite.router("west")
	serveMirror(eastHost)
	eastHost.Run("iptables-nft", "-P", "FORWARD", "DROP")
	before := settings(eastHost)
	west := westHost.Start("--accept-routes")
	east := eastHost.Daemon(west.Bootstrap())
	old := l.Host("old", l.Internet()).Daemon("--accept-routes", west.Bootstrap())
	old.Binary = l.Released()
	l.StartAll(east, old)
	l.WaitDistinct(lab.Patience, east, west, old)

	// The suggestion works as it is printed.
	west.CLI("set", "--advertise-routes", home)
	east.CLI("set", "--accept-routes")
	waitRoute(east, home, "local", 1)
	suggestion := regexp.MustCompile(`(?m)^ +sudo edgevpn (set --advertise-routes ` + home + `=(\S+))$`).FindStringSubmatch(east.CLI("status"))
	if suggestion == nil {
		t.Fatalf("nothing is suggested in\n%s", east.CLI("status"))
	}
	west.CLI(strings.Fields(suggestion[1])...)
	west4 := suggestion[2]
	waitSeenAs(l, eastHost, under(west4, till.IPv4()), westInside.IPv4)
	waitSeenAs(l, eastHost, printer.IPv4(), eastInside.IPv4)

	east.CLI("set", "--advertise-routes", home+"="+east4+","+netip.PrefixFrom(eastInside.IPv6, 64).Masked().String()+"="+east6)
	printer4, printer6 := under(east4, printer.IPv4()), under(east6, printer.IPv6())
	for _, h := range []*lab.Host{westHost, old.Host} {
		waitSeenAs(l, h, printer4, eastInside.IPv4)
		waitSeenAs(l, h, printer6, eastInside.IPv6)
	}
	waitSeenAs(l, westHost, under(east4, eastInside.IPv4), west.IPv4())
	l.Wait("an answer by UDP", lab.Patience, func() bool {
		return ask(westHost, "udp", printer4).IsValid() && ask(westHost, "udp", printer6).IsValid()
	})
	waitStatus(l, west, east4+" east in-use (for "+home+")")

	// ICMP errors find their way back to the socket.
	pingSays := func(want string, args ...string) {
		l.Wait("ping to say "+want, lab.Patience, func() bool {
			return strings.Contains(westHost.Try("ping", append([]string{"-n", "-c1", "-W1"}, args...)...).Stdout, want)
		})
	}
	pingSays("Time to live exceeded", "-t1", printer4.String())
	pingSays("Time exceeded", "-t1", printer6.String())
	eastHost.Run("ip", "route", "add", printer.IPv4().String(), "dev", eastInside.Name, "mtu", "lock", "1000")
	pingSays("mtu = 1000", "-Mdo", "-s1100", printer4.String())

	// The LANs' own hosts, which have the same address, reach each other.
	printer.Run("ip", "route", "add", "default", "via", eastInside.IPv4.String())
	till.Run("ip", "route", "add", "default", "via", westInside.IPv4.String())
	waitSeenAs(l, till, printer4, eastInside.IPv4)
	east.CLI("set", "--masquerade=false", "--accept-routes=false")
	waitStatus(l, east, "sudo ip route add 10.1.0.0/24 via "+eastInside.IPv4.String())
	waitSeenAs(l, westHost, printer4, west.IPv4())
	serveMirror(westHost)
	waitSeenAs(l, printer, west.IPv4(), printer4)
	east.CLI("set", "--accept-routes")
	waitSeenAs(l, till, printer4, under(west4, till.IPv4()))

	// firewalld would let whatever is redirected into the router's own ports.
	eastHost.Nft("table inet firewalld { chain filter_INPUT { type filter hook input priority 10; ct status dnat accept; }; }")
	l.Wait("the router's own port to be refused", lab.Patience, func() bool { return refused(westHost, under(east4, eastInside.IPv4)) })
	eastHost.Nft("delete table inet firewalld")

	eastHost.Run("ip", "route", "del", printer.IPv4().String())
	eastHost.Nft("list ruleset")
	east.Kill()
	east.Start().Stop()
	eastHost.Nft("delete table ip filter")
	wantSettings(t, eastHost, strings.ReplaceAll(before, "table ip filter\n", ""))
}

func TestRulesSpeakOfTheOfferedPrefixAndAnExitStillMasquerades(t *testing.T) {
	t.Parallel()
	const offered = "10.21.1.0/24"
	l := lab.New(t)
	s, web, laptop := newSite(l, office, "printer"), l.Host("web", l.Internet()), l.Host("laptop", l.Internet())
	serveMirror(web)
	admin := laptop.Daemon("--accept-routes")
	admin.Token = admin.CLI("network", "create")
	admin.Start()
	gateway, inside := s.router("gateway")
	s.printer.Run("ip", "route", "add", "default", "via", inside.IPv4.String())
	router := gateway.Daemon("--advertise-routes", office+"="+offered, "--advertise-exit", "--masquerade=false")
	router.Token = admin.CLI("invite")
	router.Start()
	l.WaitSettled(lab.Patience, admin, router)
	admin.CLI("set", "--exit-node", router.ID())
	open := func(to string) {
		admin.CLI("policy", "apply", laptop.WriteFile("policy.yaml",
			"grants: {routes: {"+offered+": "+router.ID()+"}}\nrules: [{from: any, to: [internet, "+to+"]}]\n"))
	}
	atPrinter := s.printer.Count("input", "tcp dport 80")
	open(office)
	waitRoute(admin, offered, "in-use", 1)
	waitSeenAs(l, laptop, web.IPv4(), gateway.IPv4())
	wantBlocked(t, laptop, s.printer.IPv4())
	wantBlocked(t, laptop, under(offered, s.printer.IPv4()))
	if atPrinter() > 0 {
		t.Errorf("a rule for the real prefix let %d packets through", atPrinter())
	}
	open(offered)
	waitSeenAs(l, laptop, under(offered, s.printer.IPv4()), admin.IPv4())
}
