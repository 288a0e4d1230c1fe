package routes

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// hostFirewall holds shell commands for a firewall that refuses by default, and forwarding to port 81 by a rule of its own.
type hostFirewall struct {
	load, reload, show string
	// restore loads what it has just saved, with our openings in it.
	restore string
	// bar closes forwarding to the tunnel by name, and unbar undoes that.
	bar, unbar string
}

// iptablesFirewall has Docker's policy in IPv4, and in IPv6 the last rules that Red Hat's hosts come with.
func iptablesFirewall(backEnd string) func(*lab.Host) hostFirewall {
	return func(*lab.Host) hostFirewall {
		v4, v6 := "iptables-"+backEnd, "ip6tables-"+backEnd
		const common = `*filter\n:INPUT DROP\n:OWN -\n-A OWN -p tcp --dport 81 -j DROP\n-A FORWARD -j OWN\n-A FORWARD -i docker0\n` +
			`-A INPUT ! -i edgevpn0 -j ACCEPT\n`
		load := `printf '` + common + `:FORWARD DROP\nCOMMIT\n' | ` + v4 + `-restore -w; printf '` + common +
			`-A FORWARD -p tcp -j REJECT --reject-with tcp-reset\n-A FORWARD -j REJECT\nCOMMIT\n' | ` + v6 + `-restore -w`
		return hostFirewall{
			load: load, reload: load, show: v4 + " -w -S; " + v6 + " -w -S",
			restore: "for p in " + v4 + " " + v6 + "; do $p-save >saved; $p-restore -w <saved; done",
			bar:     v4 + " -w -I OWN -i edgevpn0 -j DROP", unbar: v4 + " -w -D OWN -i edgevpn0 -j DROP",
		}
	}
}

func ufwFirewall(h *lab.Host) hostFirewall {
	ufw := h.UFW()
	return hostFirewall{
		load:   ufw + " route deny proto tcp to any port 81; " + ufw + " --force enable",
		reload: ufw + " reload", show: "iptables -S | sort; ip6tables -S | sort",
		bar: ufw + " route deny in on edgevpn0", unbar: ufw + " route delete deny in on edgevpn0",
	}
}

func nftablesFirewall(h *lab.Host) hostFirewall {
	load := "nft -f " + h.WriteFile("nftables.conf", `flush ruleset
		table inet filter {
			chain own { tcp dport 81 drop; }
			chain input { type filter hook input priority 0; policy drop; iifname != edgevpn0 accept; iifname edgevpn0 drop; }
			chain zone { meta l4proto tcp reject with tcp reset; reject; }
			chain forward { type filter hook forward priority 0; ct state invalid drop; jump own; goto zone; }
		}`+"\n")
	return hostFirewall{
		load: load, reload: load, show: "nft list table inet filter",
		restore: "{ echo delete table inet filter; nft list table inet filter; } >saved; nft -f saved",
		bar:     "nft insert rule inet filter own iifname edgevpn0 drop", unbar: load,
	}
}

func TestARouterAndExitOpensTheHostsFirewallForItsRolesAlone(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*lab.Host) hostFirewall{
		"iptables-nft": iptablesFirewall("nft"), "iptables-legacy": iptablesFirewall("legacy"), "ufw": ufwFirewall, "nftables": nftablesFirewall,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.Require("iptables-legacy")
			testFirewall(t, l, prepare)
		})
	}
}

func testFirewall(t *testing.T, l *lab.Lab, prepare func(*lab.Host) hostFirewall) {
	web, s := l.Host("web", l.Internet()), newSite(l, office, "printer")
	serveMirror(web)
	serveDNS(web, web.IPv4())
	gateway, inside := s.router("gateway")
	gateway.WriteFile("etc/resolv.conf", "nameserver "+web.IPv4().String()+"\n")
	serveMirror(gateway)
	firewall, sh := prepare(gateway), func(script string) string { return gateway.Run("sh", "-ec", script) }
	sh(firewall.load)
	before := sh(firewall.show)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(gateway.Try("sh", "-c", firewall.show))
		}
	})

	laptop := l.Host("laptop", l.Internet())
	client := laptop.Start("--accept-routes", "--exit-node", "gateway")
	router := gateway.Daemon("--advertise-routes", office, "--advertise-exit", client.Bootstrap())
	router.Wrapper = []string{"setpriv", "--bounding-set=-all,+net_admin", "--inh-caps=-all"} // as the service has it
	router.Start()
	works := func() {
		t.Helper()
		waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)
		waitSeenAs(l, laptop, web.IPv4(), gateway.IPv4())
		waitSeenAs(l, laptop, web.IPv6(), gateway.IPv6())
		for _, network := range []string{"udp", "tcp"} {
			l.Wait("the exit's answer over "+network, lab.Patience, func() bool { return ask(laptop, network, netip.MustParseAddr("10.200.0.1")) == web.IPv4() })
		}
	}
	works()
	if open := sh(firewall.show); !strings.Contains(open, "edgevpn:edgevpn0 to "+office) {
		t.Errorf("the firewall's own command does not show the opening:\n%s", open)
	}
	sh(firewall.reload)
	works()
	sh(firewall.restore)
	works()

	// The administrator's rules, the host's own ports and the way in from the LAN stay as they were.
	denied, fromLAN := s.printer.Count("input", "tcp dport 81"), gateway.Count("postrouting", "oifname edgevpn0 tcp dport 80")
	_ = dialOnce(laptop, netip.AddrPortFrom(s.printer.IPv4(), 81))
	s.printer.Run("ip", "route", "add", "default", "via", inside.IPv4.String())
	wantBlocked(t, s.printer, client.IPv4())
	wantBlocked(t, laptop, router.IPv4())
	if denied() > 0 || fromLAN() > 0 {
		t.Errorf("%d packets passed the administrator's rule, and %d came from the LAN", denied(), fromLAN())
	}

	sh(firewall.bar)
	if why := router.WaitWarning("offer-withdrawn", lab.Patience); !regexp.MustCompile(`(?i)forward.* refuses all that comes from edgevpn0`).MatchString(why) {
		t.Errorf("the reason is %q", why)
	}
	client.WaitWarning("exit-unavailable", lab.Patience)
	wantRefused(t, laptop, s.printer.IPv4(), web.IPv4())
	sh(firewall.unbar)
	works()

	router.Kill()
	router.Args = nil
	router.Start()
	if after := sh(firewall.show); after != before {
		t.Errorf("the firewall was found as\n%s", before)
	}
}

func TestTwoRoutersShareAFirewallThatComesLater(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("iptables-nft")
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	first := gateway.Start("--advertise-routes", office)
	second := gateway.Daemon("--advertise-routes", office, "--interface", "second0", "--address", "10.2.0.1/24")
	laptop := l.Host("laptop", l.Internet())
	client := laptop.Daemon("--accept-routes", "--address", "10.2.0.2/24")
	second.Token = l.NewToken()
	client.Token, client.Args = second.Token, append(client.Args, second.Start().Bootstrap())
	client.Start()

	gateway.Run("iptables-nft", "-P", "FORWARD", "DROP")
	rules := func() string { return gateway.Run("nft", "--handle", "--stateless", "list chain ip filter FORWARD") }
	l.Wait("both tunnels' openings", lab.Patience, func() bool { return strings.Count(rules(), "accept") == 4 })
	written := rules()
	l.Always("the openings to be left alone", silence, func() bool { return rules() == written })
	first.Stop()
	waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)
	second.Stop()
	if left := gateway.Run("iptables-nft", "-S", "FORWARD"); left != "-P FORWARD DROP" {
		t.Errorf("the chain was left as\n%s", left)
	}
}

// Only root may read which tables the legacy iptables has.
func TestADaemonThatCannotListTheLegacyTablesClosesThemAgain(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("iptables-legacy")
	gateway, _ := newSite(l, office, "printer").router("gateway")
	gateway.Run("sh", "-ec", "iptables-legacy -w -P FORWARD DROP; chmod 0 /proc/net/ip_tables_names")
	rules := func() string { return gateway.Run("iptables-legacy", "-w", "-S", "FORWARD") }
	router := gateway.Daemon("--advertise-routes", office)
	router.Wrapper = []string{"setpriv", "--bounding-set=-all,+net_admin", "--inh-caps=-all"}
	router.Start()
	l.Wait("the opening", lab.Patience, func() bool { return strings.Contains(rules(), office) })
	if router.Stop(); rules() != "-P FORWARD DROP" {
		t.Errorf("the chain was left as\n%s", rules())
	}
}

func TestAnOfferLastsOnlyWhileTheHostCanForward(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	router := gateway.Start("--advertise-routes", office)
	client := l.Host("laptop", l.Internet()).Start("--accept-routes", router.Bootstrap())
	withdraws := func(reason string, undo func()) {
		t.Helper()
		router.WaitFor("the reason "+reason, lab.Patience, func(s lab.Status) bool { return strings.Contains(s.Warning("offer-withdrawn"), reason) })
		client.WaitWarning("subnet-unavailable", lab.Patience)
		wantRefused(t, client.Host, s.printer.IPv4())
		undo()
		waitSeenAs(l, client.Host, s.printer.IPv4(), inside.IPv4)
	}
	waitSeenAs(l, client.Host, s.printer.IPv4(), inside.IPv4)

	gateway.Run("ip", "link", "set", inside.Name, "down")
	withdraws(inside.Name+" is down", func() { gateway.Run("ip", "link", "set", inside.Name, "up") })

	owner := gateway.Spawn("sh", "-c", `{
		echo "add table inet theirs { flags owner; chain forward { type filter hook forward priority 0; policy drop; }; }"
		sleep infinity
	} | nft -i`)
	withdraws("table theirs refuses forwarded packets and cannot be changed", func() {
		owner.Kill()
		gateway.Nft("add table inet other") // the kernel does not tell that an owner's table has gone
	})
}

func TestMembersBehindUFWReachEachOtherAndOpenNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	hub := l.Host("hub", l.Internet()).Start()
	var members []*lab.Daemon
	for _, name := range []string{"first", "second"} {
		h := l.Host(name, l.Internet())
		h.Run("sh", "-ec", h.UFW()+" --force enable")
		members = append(members, h.Daemon(hub.Bootstrap()))
	}
	before := members[0].Host.Run("iptables", "-S")
	l.StartAll(members...)
	members[0].Host.WaitPing(members[1].IPv4(), lab.Patience)
	members[0].WaitPath(members[1], "direct", lab.Patience)
	if after := members[0].Host.Run("iptables", "-S"); after != before {
		t.Errorf("a member without a role changed the firewall to\n%s", after)
	}
}
