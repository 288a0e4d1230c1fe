package routes

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// inTheClear counts what reaches a host from another's own addresses.
func inTheClear(at, from *lab.Host, match string) func() uint64 {
	v4 := at.Count("input", fmt.Sprintf("ip saddr %v %s", from.IPv4(), match))
	v6 := at.Count("input", fmt.Sprintf("ip6 saddr %v %s", from.IPv6(), match))
	return func() uint64 { return v4() + v6() }
}

func TestAnExitCarriesEverythingOrNothingDoes(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, visitor := l.Host("web", l.Internet()), l.Host("visitor", l.Internet())
	serveMirror(web)
	serveDNS(web, web.IPv4())

	private := newSite(l, office, "printer")
	gateway, _ := private.router("gateway")
	gateway.WriteFile("etc/resolv.conf", "nameserver "+web.IPv4().String()+"\n")
	gatewayBefore := settings(gateway)
	exit := gateway.Start("--advertise-exit")

	home := newSite(l, "192.168.60.0/24", "modem")
	serveDNS(home.printer, home.printer.IPv4())
	laptop, atHome := home.router("laptop")
	laptop.Sysctl("net.ipv4.conf.all.rp_filter", "1")
	serveMirror(laptop)
	session := visitor.Dial("tcp", netip.AddrPortFrom(laptop.IPv4(), 80).String())
	readLine(session)
	laptopBefore := settings(laptop)

	client := laptop.Start("--env-file", laptop.WriteFile("env", "EDGEVPNEXITNODE=Gateway\n"), exit.Bootstrap())
	leaked, asked := inTheClear(web, laptop, ""), home.printer.Count("input", "meta l4proto { tcp, udp } th dport 53")
	works := func() {
		t.Helper()
		waitSeenAs(l, laptop, web.IPv4(), gateway.IPv4())
		waitSeenAs(l, laptop, web.IPv6(), gateway.IPv6())
	}
	reachable := func() {
		t.Helper()
		waitSeenAs(l, visitor, laptop.IPv4(), visitor.IPv4())
		waitSeenAs(l, visitor, laptop.IPv6(), visitor.IPv6())
		waitSeenAs(l, laptop, home.printer.IPv4(), atHome.IPv4)
		if fmt.Fprintln(session, "still here"); readLine(session) != "still here" {
			t.Error("a connection from before the start broke")
		}
	}
	stopped := func() {
		t.Helper()
		wantBlocked(t, laptop, web.IPv4())
		wantBlocked(t, laptop, web.IPv6())
		if got := ask(laptop, "udp", home.printer.IPv4()); got.IsValid() {
			t.Errorf("DNS answers %v without the exit", got)
		}
		reachable()
	}

	works()
	reachable()
	laptop.Copy(web, web.IPv4(), 2<<20)
	for _, network := range []string{"udp", "tcp"} {
		for _, server := range []netip.Addr{home.printer.IPv4(), home.printer.IPv6(), web.IPv4(), netip.MustParseAddr("10.200.0.1")} {
			l.Wait(fmt.Sprintf("the exit's answer for %v over %s", server, network), lab.Patience, func() bool { return ask(laptop, network, server) == web.IPv4() })
		}
	}
	for link, server := range map[string]netip.Addr{atHome.Name: home.printer.IPv4(), laptop.Link().Name: web.IPv4()} {
		l.Wait("the exit's answer by "+link, lab.Patience, func() bool { return askByInterface(laptop, link, server) == web.IPv4() })
	}
	wantBlocked(t, laptop, private.printer.IPv4())
	if text := strings.Join(strings.Fields(client.CLI("status")), " "); !strings.Contains(text, "internet gateway in-use") {
		t.Errorf("status does not show the exit: %s", text)
	}

	// Neither a reload nor the exit's death opens a gap.
	pinger := laptop.StartPing(web.IPv4(), silence/100)
	laptop.WriteFile("env", "EDGEVPNEXITNODE="+exit.ID()+"\nEDGEVPNACCEPTROUTES=true\n")
	client.Signal(syscall.SIGHUP)
	client.WaitLog("reloaded", lab.Patience)
	exit.Kill()
	stopped()
	client.WaitWarning("exit-unavailable", lab.Patience)

	// Nor does the daemon's own, and the next start takes over from it.
	client.Kill()
	stopped()
	l.StartAll(exit, client)
	works()
	pinger.Stop()

	laptop.Nft("delete table inet edgevpn-edgevpn0")
	l.Wait("the table to be put back", lab.Patience, func() bool { return strings.Contains(laptop.Nft("list tables"), "edgevpn-edgevpn0") })
	if leaked() > 0 || asked() > 0 {
		t.Errorf("%d packets and %d DNS questions left beside the tunnel", leaked(), asked())
	}

	exit.Stop()
	wantSettings(t, gateway, gatewayBefore)
	client.Kill()
	client.Args = nil
	client.Start().Stop()
	wantSettings(t, laptop, laptopBefore)
	waitSeenAs(l, laptop, web.IPv4(), laptop.IPv4())
}

func TestContainersUseTheExitAndKeepTheirPublishedPorts(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, gateway := l.Host("web", l.Internet()), l.Host("gateway", l.Internet())
	serveMirror(web)
	serveDNS(web, web.IPv4())
	gateway.WriteFile("etc/resolv.conf", "nameserver "+web.IPv4().String()+"\n")
	exit := gateway.Start("--advertise-exit")

	engine := l.NAT(l.Internet(), lab.Unfiltered)
	container := l.Host("container", engine.LAN)
	serveMirror(container)
	engine.Forward(80, container, 80)
	engine.Nft("add rule ip router postrouting ip saddr " + container.IPv4().String() + " masquerade")
	client := engine.Start("--exit-node", "gateway", exit.Bootstrap())

	waitSeenAs(l, container, web.IPv4(), gateway.IPv4())
	waitSeenAs(l, web, engine.IPv4(), web.IPv4())
	l.Wait("the exit's answer", lab.Patience, func() bool { return ask(container, "udp", netip.MustParseAddr("10.200.0.1")) == web.IPv4() })
	client.Kill()
	wantBlocked(t, container, web.IPv4())
	waitSeenAs(l, web, engine.IPv4(), web.IPv4())
}

func TestIPv6StopsWhereTheTunnelHasNone(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, laptop := l.Host("web", l.Internet()), l.Host("laptop", l.Internet())
	serveMirror(web)
	exit := l.Host("gateway", l.Internet()).Start("--advertise-exit")
	laptop.Start("--exit-node", exit.IPv4().String(), "--mtu", "1200", exit.Bootstrap())
	leaked := inTheClear(web, laptop, "")
	waitSeenAs(l, laptop, web.IPv4(), exit.Host.IPv4())
	wantBlocked(t, laptop, web.IPv6())
	if laptop.Ping(web.IPv6()); leaked() > 0 {
		t.Errorf("%d packets left beside the tunnel", leaked())
	}
}

// endTLS runs a reverse proxy on port 443, and returns its certificate, which is for example.com.
func endTLS(t *testing.T, h *lab.Host, target string) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: target})
	proxy.Transport, proxy.ErrorLog = &http.Transport{DialContext: h.DialContext}, log.New(io.Discard, "", 0)
	server := &httptest.Server{Listener: h.Listen("tcp", ":443"), Config: &http.Server{Handler: proxy, ErrorLog: proxy.ErrorLog}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// The daemon's own DNS questions and TCP connections must pass beside the tunnel, which they are to bring up.
func TestAnExitIsFoundByNameWithoutUDP(t *testing.T) {
	t.Parallel()
	for name, port := range map[string]string{"tcp": "4001", "websocket": "4001/ws", "tls": "443/wss"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			web, gateway := l.Host("web", l.Internet()), l.Host("gateway", l.Internet(), lab.IPv4Only)
			serveMirror(web)
			serveDNS(web, gateway.IPv4())
			gateway.Link().Drop("meta l4proto udp")
			exit := gateway.Daemon("--advertise-exit", "--port", "4001").Start()
			exit.Stop()

			home := l.NAT(l.Internet(), lab.Ordinary)
			laptop := l.Host("laptop", home.LAN)
			laptop.WriteFile("etc/resolv.conf", "nameserver "+web.IPv4().String()+"\n")
			laptop.Env = append(laptop.Env, "SSL_CERT_FILE="+laptop.WriteFile("ca.pem", endTLS(t, gateway, "127.0.0.1:4001")))
			client := laptop.Start("--exit-node", "gateway", "--discovery-bootstrap-peers", "/dns4/example.com/tcp/"+port+"/p2p/"+exit.ID())
			client.WaitWarning("exit-unavailable", lab.Patience)
			wantBlocked(t, laptop, web.IPv4())
			exit.Start()
			waitSeenAs(l, laptop, web.IPv4(), gateway.IPv4())
		})
	}
}

func TestAnAcceptedSubnetKeepsItsDNSInsideAWiderRouteOfTheHost(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, s := l.Host("web", l.Internet()), newSite(l, office, "printer")
	serveDNS(web, web.IPv4())
	serveDNS(s.printer, s.printer.IPv4())
	gateway, inside := s.router("gateway")
	gateway.WriteFile("etc/resolv.conf", "nameserver "+web.IPv4().String()+"\n")
	exit := gateway.Start("--advertise-exit", "--advertise-routes", office)
	home := newSite(l, "192.168.60.0/24", "modem")
	laptop, _ := home.router("laptop")
	wider := netip.PrefixFrom(s.printer.IPv4(), 16).Masked()
	laptop.Run("ip", "route", "add", wider.String(), "via", home.printer.IPv4().String())
	laptop.Start("--exit-node", "gateway", "--accept-routes", exit.Bootstrap())
	waitSeenAs(l, laptop, s.printer.IPv4(), inside.IPv4)

	for server, want := range map[netip.Addr]netip.Addr{s.printer.IPv4(): s.printer.IPv4(), wider.Addr().Next(): web.IPv4()} {
		var got netip.Addr
		l.Wait(fmt.Sprint("an answer for ", server), lab.Patience, func() bool { got = ask(laptop, "udp", server); return got.IsValid() })
		if got != want {
			t.Errorf("a question for %v was answered by %v, want %v", server, got, want)
		}
	}
}
