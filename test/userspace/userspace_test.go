// Package userspace tests a node that has no interface and no privileges, beside members that have both.
package userspace

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, "./examples/wiki", "./test/userspace/testdata/onhost") }

// padding makes an answer take many packets.
const padding = 1 << 20

// serveMirror answers each request with its client's address.
func serveMirror(h *lab.Host, address string) {
	l := h.Listen("tcp", address)
	go func() {
		_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, strings.Repeat(" ", padding), netip.MustParseAddrPort(r.RemoteAddr).Addr())
		}))
	}()
}

// fetch returns the trimmed body or the error, through the default proxy if a scheme is given.
func fetch(h *lab.Host, scheme, target string) string {
	transport := &http.Transport{DialContext: h.DialContext, DisableKeepAlives: true}
	if scheme != "" {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: scheme, Host: "127.0.0.1:1080"})
	}
	response, err := (&http.Client{Transport: transport, Timeout: lab.Patience}).Get("http://" + target)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(string(body))
}

func waitFetch(l *lab.Lab, h *lab.Host, scheme, target, want string) {
	l.Wait(fmt.Sprintf("%s %s to give %q", scheme, target, want), lab.Patience, func() bool { return strings.HasSuffix(fetch(h, scheme, target), want) })
}

func startPowerless(h *lab.Host, args ...string) *lab.Daemon {
	d := h.Daemon(append(args, "--userspace")...)
	d.Wrapper = []string{"setpriv", "--bounding-set=-all", "--inh-caps=-all"}
	return d.Start()
}

func TestProxiesAndForwardedPorts(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	server := l.Host("server", l.Internet()).Start()
	serveMirror(server.Host, ":80")
	h := l.Host("job", l.NAT(l.Internet(), lab.Ordinary).LAN)
	serveMirror(h, "127.0.0.1:8080")
	serveMirror(h, ":9090")
	echo := h.ListenPacket("udp", "127.0.0.1:7000")
	go func() {
		datagram := make([]byte, 4000)
		for n, from, err := echo.ReadFrom(datagram); err == nil; n, from, err = echo.ReadFrom(datagram) {
			_, _ = echo.WriteTo(datagram[:n], from)
		}
	}()
	job := startPowerless(h, server.Bootstrap(), "--env-file", h.WriteFile("env", "EDGEVPNUSERSPACEFORWARD=80:8080, 7:7000/UDP\n"))
	if links := h.Run("ip", "link"); strings.Contains(links, "edgevpn") {
		t.Errorf("there is an interface: %s", links)
	}

	server.Host.WaitPing(job.IPv4(), lab.Patience)
	server.Host.WaitPing(job.IPv6(), lab.Patience)
	for _, scheme := range []string{"socks5", "http"} {
		for _, name := range []string{"server", "server.edgevpn.internal", server.IPv4().String()} {
			waitFetch(l, h, scheme, name, job.IPv4().String())
		}
		waitFetch(l, h, scheme, "["+server.IPv6().String()+"]", job.IPv6().String())
	}
	job.WaitPath(server, "direct", lab.Patience)
	waitFetch(l, h, "http", "server:81", "connection refused")
	waitFetch(l, h, "http", "nobody.edgevpn.internal", "no such host")
	for _, beside := range []string{server.Host.IPv4().String(), "127.0.0.1:8080"} {
		waitFetch(l, h, "http", beside, "no accepted route or exit node leads to it")
	}

	for _, addr := range []netip.Addr{job.IPv4(), job.IPv6()} {
		at := func(port uint16) string { return netip.AddrPortFrom(addr, port).String() }
		waitFetch(l, server.Host, "", at(80), "127.0.0.1")
		for _, unlisted := range []uint16{8080, 9090, 1080} {
			waitFetch(l, server.Host, "", at(unlisted), "connection refused")
		}
		socket, sent := server.Host.Dial("udp", at(7)), make([]byte, 3000)
		l.Wait("an echo from "+at(7), lab.Patience, func() bool {
			_, _ = socket.Write(sent)
			_ = socket.SetDeadline(time.Now().Add(time.Second))
			n, _ := socket.Read(make([]byte, 4000))
			return n == len(sent)
		})
	}

	h.WriteFile("env", "EDGEVPNUSERSPACEFORWARD=80:8080,9090\n")
	job.Signal(syscall.SIGHUP)
	waitFetch(l, server.Host, "", net.JoinHostPort(job.IPv4().String(), "9090"), "127.0.0.1")
	waitFetch(l, server.Host, "", job.IPv4().String(), "127.0.0.1")
	job.Stop()
}

func TestTheProxyNeedsAPasswordBeyondLoopback(t *testing.T) {
	t.Parallel()
	const password = "0123456789abcdef"
	l := lab.New(t)
	l.Require("curl")
	lan := l.LAN()
	server, h, neighbour := l.Host("server", lan).Start(), l.Host("job", lan), l.Host("neighbour", lan)
	serveMirror(server.Host, ":80")
	for _, address := range []string{"0.0.0.0:1080", "[::]:1080", h.IPv4().String() + ":1080"} {
		if r := h.Daemon().Try("--userspace", "--userspace-proxy", address); r.Code != 1 || !strings.Contains(r.Stderr, "--userspace-proxy-password") {
			t.Errorf("the proxy on %s with no password: %v", address, r)
		}
	}

	job := startPowerless(h, "--userspace-proxy", "0.0.0.0:1080", "--userspace-proxy-password", password, "--log-level", "debug")
	for _, client := range [][]string{{"socks5h"}, {"http"}, {"http", "--proxytunnel"}, {"http", "--proxy-anyauth"}} {
		curl := func(login string) lab.Result {
			proxy := fmt.Sprintf("%s://%s%v:1080", client[0], login, h.IPv4())
			return neighbour.Try("curl", append([]string{"--silent", "--fail", "--proxy", proxy, "http://server"}, client[1:]...)...)
		}
		l.Wait(fmt.Sprint(client, " to pass"), lab.Patience, func() bool { return strings.TrimSpace(curl("me:"+password+"@").Stdout) == job.IPv4().String() })
		for _, login := range []string{"", "me:@", "me:" + password[1:] + "@", password + ":x@"} {
			if r := curl(login); r.OK() {
				t.Errorf("%v passes with the login %q", client, login)
			}
		}
	}
	if strings.Contains(job.Log()+job.CLI("bugreport"), password[1:]) {
		t.Error("the password is in the log or the bug report")
	}
}

func TestTheProxyUsesRoutesAndAnExit(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web := l.Host("web", l.Internet())
	serveMirror(web, ":80")
	resolver := &dns.Server{PacketConn: web.ListenPacket("udp", ":53"), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass}, A: web.IPv4().AsSlice()}}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = resolver.ActivateAndServe() }()

	office := l.LAN(lab.Subnet("192.168.50.0/24"))
	printer, gateway := l.Host("printer", office), l.Host("gateway", office)
	serveMirror(printer, ":80")
	inside := gateway.IPv4()
	gateway.Attach(l.Internet())
	h := l.Host("job", l.Internet())
	for _, host := range []*lab.Host{gateway, h} {
		host.WriteFile("etc/resolv.conf", "nameserver "+web.IPv4().String()+"\n")
	}
	leaked := web.Count("input", "ip saddr "+h.IPv4().String())
	exit := gateway.Start("--advertise-exit", "--advertise-routes", "192.168.50.0/24")
	startPowerless(h, exit.Bootstrap(), "--accept-routes", "--exit-node", "gateway")

	waitFetch(l, h, "socks5", printer.IPv4().String(), inside.String())
	waitFetch(l, h, "socks5", "www.example.test", gateway.IPv4().String())
	exit.Stop()
	waitFetch(l, h, "http", web.IPv4().String(), "no accepted route or exit node leads to it")
	waitFetch(l, h, "http", "www.example.test", "could not be resolved")
	if leaked() > 0 {
		t.Errorf("%d packets left beside the tunnel", leaked())
	}
}
