// Package guide_test types the guide's commands into the lab, and compares what they print with the pages.
package guide_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, "./examples/wiki") }

// Each list is one story: a page starts from what those before it left.
var (
	openPages    = guide("first-network", "../../README", "names", "forwarding", "files", "egress", "userspace", "zones", "monitoring", "troubleshooting", "everyday")
	managedPages = guide("managed-network", "access", "certificates", "serve", "routes", "library", "backup", "moving")
	proxyPages   = guide("http-proxy")
)

func guide(names ...string) (pages []string) {
	for _, name := range names {
		pages = append(pages, filepath.Join("guide", name+".md"))
	}
	return pages
}

func TestAnOpenNetworkAtHome(t *testing.T) {
	r := newReader(t)
	outside := r.lab.LAN(lab.Subnet("203.0.113.0/24")) // a proxy exit refuses the addresses of the lab's Internet
	home := r.lab.NAT(outside, lab.Ordinary, lab.Subnet("192.168.1.0/24")).LAN
	r.machine("laptop", home)
	serve(r.machine("nas", home), ":80", greeter("nas"))
	r.container("ci", home)
	serve(r.lab.Host("site", outside), ":80", greeter("the internet"))
	r.follow(openPages...)
}

func TestAManagedNetworkAcrossNATs(t *testing.T) {
	r := newReader(t)
	internet := r.lab.Internet()
	r.machine("hub", internet)
	home := r.lab.NAT(internet, lab.Ordinary, lab.Subnet("192.168.1.0/24")).LAN
	serve(r.lab.Host("printer", home), ":80", greeter("the printer"))
	serve(r.machine("nas", home), "127.0.0.1:3000", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "Hello, %s, with the tags %s.\n", r.Header.Get("Edgevpn-Chosen-Name"), r.Header.Get("Edgevpn-Tags"))
	})
	r.machine("newnas", home)
	r.machine("laptop", r.lab.NAT(internet, lab.Ordinary, lab.Subnet("192.168.77.0/24")).LAN)
	r.container("app", internet)
	serve(r.lab.Host("site", internet), ":80", func(w http.ResponseWriter, r *http.Request) {
		caller, _, _ := net.SplitHostPort(r.RemoteAddr)
		_, _ = fmt.Fprintf(w, "You come from %s.\n", caller)
	})
	r.follow(managedPages...)
}

func TestBehindAnHTTPProxy(t *testing.T) {
	r := newReader(t)
	r.machine("hub", r.lab.Internet())
	r.machine("nas", r.lab.NAT(r.lab.Internet(), lab.Ordinary).LAN)
	office := r.lab.LAN(lab.Subnet("192.168.9.0/24")) // with no router
	proxy := r.lab.Host("proxy", office)
	proxy.Attach(r.lab.Internet())
	serve(proxy, ":3128", connectProxy(proxy))
	r.machine("desk", office)
	r.follow(proxyPages...)
}

func TestEveryTranscriptIsRun(t *testing.T) {
	r := reader{t: t}
	pages, _ := filepath.Glob(docs + "*/*.md") // the pattern is well formed
	if len(pages) == 0 {
		t.Fatal("no pages")
	}
	for _, page := range pages {
		if strings.Contains(r.read(page), "```console\n") && !slices.Contains(slices.Concat(openPages, managedPages, proxyPages), strings.TrimPrefix(page, docs)) {
			t.Errorf("no test follows %s", page)
		}
	}
}

func serve(h *lab.Host, address string, handler http.HandlerFunc) {
	listener, server := h.Listen("tcp", address), http.Server{Handler: handler, ReadHeaderTimeout: lab.Patience}
	go func() { _ = server.Serve(listener) }() // until the test closes the listener
}

func greeter(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, "Hello from %s.\n", name) }
}

// connectProxy allows what office proxies usually do: CONNECT, to port 443, with a password.
func connectProxy(h *lab.Host) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		const login = "Basic bWU6c2VjcmV0" // me:secret
		if _, port, _ := net.SplitHostPort(r.Host); r.Method != http.MethodConnect || port != "443" || r.Header.Get("Proxy-Authorization") != login {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		target, err := h.DialContext(r.Context(), "tcp", r.Host)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer target.Close()
		client, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n") // a failure ends the copies
		go func() {
			_, _ = io.Copy(target, buffered)
			_ = target.Close()
		}()
		_, _ = io.Copy(client, target)
	}
}
