package services

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
)

const (
	httpProxy  = "http://127.0.0.1:8080"
	socksProxy = "socks5h://127.0.0.1:8080"

	siteAddress = "198.51.100.80"
)

// site is a web server with a public address, behind the router of a network that only exits are attached to. They know
// it as site.test, and it answers every request with the client's address.
type site struct {
	*lab.Host
	t           *testing.T
	network     *lab.Net
	certificate string // its path
}

func newSite(t *testing.T, l *lab.Lab) *site {
	t.Helper()
	l.Require("curl")
	s := &site{t: t, network: l.LAN(lab.Subnet("203.0.113.0/24"), lab.NoMulticast)}
	s.Host = l.Host("site", s.network) // it is that router too
	s.Run("ip", "address", "add", siteAddress, "dev", "lo")

	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{DNSNames: []string{"site.test"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = "site.test"
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	s.certificate = s.WriteFile("site.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))

	serveHTTP(t, s.Listen("tcp", ":80"))
	serveHTTP(t, tls.NewListener(s.Listen("tcp", ":443"), &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}))
	return s
}

// serveHTTP answers with the client's address, and counts the connections.
func serveHTTP(t *testing.T, l net.Listener) (connections *atomic.Int32) {
	connections = new(atomic.Int32)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			host, _, _ := net.SplitHostPort(r.RemoteAddr)
			fmt.Fprint(w, host)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		},
	}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return connections
}

// admit attaches an exit to the site's network, and returns its address there. The exit also gets a resolver, which
// knows site.test, and answers for a name such as 127-0-0-1.test with that address.
func (s *site) admit(exit *lab.Host) string {
	s.t.Helper()
	address := netip.MustParseAddr(siteAddress)
	resolver := &dns.Server{PacketConn: exit.ListenPacket("udp", "127.0.0.1:53"), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, q := new(dns.Msg).SetReply(query), query.Question[0]
		reply.Authoritative = true
		addr, _ := netip.ParseAddr(strings.ReplaceAll(strings.TrimSuffix(q.Name, ".test."), "-", "."))
		if q.Name == "site.test." {
			addr = address
		}
		if !addr.IsValid() {
			reply.Rcode = dns.RcodeNameError
		} else if q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: addr.AsSlice()}}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = resolver.ActivateAndServe() }() // ends with its socket
	link := exit.Attach(s.network)
	exit.Run("ip", "route", "add", siteAddress, "via", s.IPv4().String())
	return link.IPv4.String()
}

func (s *site) curl(from *lab.Host, proxy, url string) lab.Result {
	return from.Try("curl", "--silent", "--show-error", "--fail-with-body", "--cacert", s.certificate, "--proxy", proxy, url)
}

// sees returns a condition: a request from h's proxy reaches the site from the given address.
func (s *site) sees(h *lab.Host, exit string) func() bool {
	return func() bool { return s.curl(h, httpProxy, "http://site.test/").Stdout == exit }
}

// wantAllKinds fetches HTTP and HTTPS through both kinds of proxy, and requires that each came from exit.
func (s *site) wantAllKinds(h *lab.Host, exit string) {
	s.t.Helper()
	for _, proxy := range []string{httpProxy, socksProxy} {
		for _, url := range []string{"http://site.test/", "https://site.test/"} {
			if r := s.curl(h, proxy, url); !r.OK() || r.Stdout != exit {
				s.t.Fatalf("%s through %s, which should come from %s: %v", url, proxy, exit, r)
			}
		}
	}
}
