package routes

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/internal/platform"
)

func TestNothingPassesBetweenAHostsTwoNetworks(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	s := newSite(l, office, "printer")
	gateway, inside := s.router("gateway")
	serveMirror(gateway)
	web, both, laptop := l.Host("web", l.Internet()), l.Host("both", l.Internet()), l.Host("laptop", l.Internet())
	serveMirror(web)
	serveDNS(web, web.IPv4())
	both.WriteFile("etc/resolv.conf", "nameserver 127.0.0.1\n")
	work := gateway.Daemon("--advertise-routes", office, "--advertise-exit", "--address", "10.2.0.1/24")
	atWork := both.Daemon("--accept-routes", "--interface", "evpn-work", "--address", "10.2.0.2/24",
		"--dns", "127.0.0.1:53", "--dns-split=false", "--dns-allow", "corp.example", "--dns-forward-server", web.IPv4().String())
	work.Token = l.NewToken()
	atWork.Token, atWork.Args = work.Token, append(atWork.Args, work.Start().Bootstrap())
	atWork.Start()
	waitSeenAs(l, both, s.printer.IPv4(), inside.IPv4)
	waitSeenAs(l, both, work.IPv4(), atWork.IPv4())

	home := both.Start("--advertise-exit", "--advertise-routes", "192.168.0.0/16", "--egress", "--egress-allow", "10.0.0.0/8,192.168.0.0/16,"+web.IPv4().String())
	client := laptop.Start(home.Bootstrap(), "--exit-node", home.ID(), "--accept-routes")
	waitRoute(client, "192.168.0.0/16", "in-use", 1)
	waitSeenAs(l, laptop, web.IPv4(), both.IPv4())
	wantBlocked(t, laptop, s.printer.IPv4())

	l.Wait("the exit's resolver to refuse members' names", lab.Patience, func() bool {
		conn := laptop.Dial("udp", netip.AddrPortFrom(platform.ExitResolver(web.IPv4()), 53).String())
		defer conn.Close()
		answer, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion("gateway.edgevpn.internal.", dns.TypeA), &dns.Conn{Conn: conn})
		return err == nil && answer.Rcode == dns.RcodeRefused
	})

	const git = "git.corp.example."
	work.CLI("dns", "add", git, "A", work.IPv4().String())
	l.Wait("the host to resolve the other network's domain, and the exit's user a public one", lab.Patience, func() bool {
		return askAbout(both, new(dns.Client), netip.MustParseAddr("127.0.0.1"), git) == work.IPv4() &&
			ask(laptop, "udp", platform.ExitResolver(web.IPv4())) == web.IPv4()
	})
	if told := askAbout(laptop, new(dns.Client), platform.ExitResolver(web.IPv4()), git); told.IsValid() {
		t.Errorf("the exit's resolver says that %s is %v", git, told)
	}

	laptop.Spawn(client.Binary, "proxy", "--state-dir", client.StateDir).WaitLog("listening", lab.Patience)
	waitProxy := func(target netip.Addr, want string) {
		t.Helper()
		l.Wait(fmt.Sprintf("the proxy to say %q of %v", want, target), lab.Patience, func() bool {
			conn := laptop.Dial("tcp", "127.0.0.1:8080")
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(lab.Patience))
			fmt.Fprintf(conn, "CONNECT %s:80 HTTP/1.0\r\n\r\n", target)
			answer, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
			if err != nil {
				return false
			}
			defer answer.Body.Close()
			if answer.StatusCode == http.StatusOK {
				_ = conn.Close() // since the tunnel has no end
				return want == "OK"
			}
			reason, _ := io.ReadAll(answer.Body)
			return strings.Contains(string(reason), want)
		})
	}
	waitProxy(web.IPv4(), "OK")
	waitProxy(work.IPv4(), "addresses on the VPN")
	waitProxy(s.printer.IPv4(), "another of its host's networks")
	l.Wait("the other network's exit", lab.Patience, func() bool { return atWork.Try("set", "--exit-node", work.ID()).OK() })
	waitProxy(web.IPv4(), "another of its host's networks")
}
