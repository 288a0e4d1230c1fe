package egress

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

func startProxy(t *testing.T, dial DialFunc) string {
	t.Helper()
	l := meshtest.Listen(t)
	meshtest.Go(t, func(ctx context.Context) error { Proxy(ctx, l, dial, zap.NewNop()); return nil })
	return l.Addr().String()
}

// throughExit returns the address of a proxy whose one exit is allowed the given ranges.
func throughExit(t *testing.T, allowed string) string {
	t.Helper()
	t.Parallel()
	m := meshtest.Start(t, "exit", "user")
	exit, err := Start(m[0].Node, m[0], Config{Allow: ranges(allowed)})
	meshtest.Must(t, err)
	t.Cleanup(func() { _ = exit.Close() })
	meshtest.Await(t, m[1], services.Exit, m[0].Node.ID().String())
	return startProxy(t, ThroughExits(m[1].Remote(t), nil, zap.NewNop()))
}

// talk sends all of request at once, finishes writing if told to, and returns all of the answer.
func talk(t *testing.T, proxy, request string, finish bool) string {
	t.Helper()
	c := meshtest.DialTCP(t, proxy)
	_, err := io.WriteString(c, request)
	meshtest.Must(t, err)
	if finish {
		meshtest.Must(t, c.CloseWrite())
	}
	answer, err := io.ReadAll(c)
	meshtest.Must(t, err)
	return string(answer)
}

func socksRequest(host string, port int) string {
	return "\x05\x01\x00" + "\x05\x01\x00\x03" + string([]byte{byte(len(host))}) + host + string([]byte{byte(port >> 8), byte(port)})
}

func socksAnswer(r socksReply) string {
	return "\x05\x00" + string([]byte{5, byte(r), 0, 1, 0, 0, 0, 0, 0, 0})
}

func portOf(t *testing.T, address string) (port int) {
	t.Helper()
	_, err := fmt.Sscanf(address, "127.0.0.1:%d", &port)
	meshtest.Must(t, err)
	return port
}

func TestBothKindsCarryHTTPAndHTTPS(t *testing.T) {
	proxy := throughExit(t, "127.0.0.1/32")
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s %q %q", r.RequestURI, body, r.Header["X-Forwarded-For"], r.Header["Proxy-Authorization"])
	})
	for _, site := range []*httptest.Server{httptest.NewServer(echo), httptest.NewTLSServer(echo)} {
		t.Cleanup(site.Close)
		for _, via := range []*url.URL{{Scheme: "http", Host: proxy, User: url.User("secret")}, {Scheme: "socks5", Host: proxy}} {
			transport := &http.Transport{Proxy: http.ProxyURL(via), DisableKeepAlives: true}
			if own, ok := site.Client().Transport.(*http.Transport); ok {
				transport.TLSClientConfig = own.TLSClientConfig
			}
			response, err := (&http.Client{Transport: transport}).Post(site.URL+"/a%2Fb?x=1;y=%zz", "text/plain", strings.NewReader("body"))
			meshtest.Must(t, err)
			got, err := io.ReadAll(response.Body)
			if want := "/a%2Fb?x=1;y=%zz body [] []"; errors.Join(err, response.Body.Close()) != nil || string(got) != want {
				t.Errorf("%s through %s: the site saw %q (%v), want %q", site.URL, via.Scheme, got, err, want)
			}
		}
	}
}

func TestTunnelsKeepEarlyBytesAndHalfClose(t *testing.T) {
	proxy := throughExit(t, "127.0.0.1/32")
	target := meshtest.ServeTCP(t, func(c *net.TCPConn) {
		all, _ := io.ReadAll(c)
		_, _ = c.Write(bytes.ToUpper(all))
	})
	early := strings.Repeat("early", 3000)
	for request, answer := range map[string]string{
		"CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n": "HTTP/1.1 200 Connection established\r\n\r\n",
		socksRequest("127.0.0.1", portOf(t, target)):                      socksAnswer(replyOK),
	} {
		if got := talk(t, proxy, request+early, true); got != answer+strings.ToUpper(early) {
			t.Errorf("%q was answered with %d bytes: %.80q", request, len(got), got)
		}
	}
}

func TestTheGuardJudgesTheAddressThatIsDialled(t *testing.T) {
	proxy := throughExit(t, "")
	var reached atomic.Int32
	port := portOf(t, meshtest.ServeTCP(t, func(*net.TCPConn) { reached.Add(1) }))
	for _, host := range []string{"127.0.0.1", "localhost", "0.0.0.0", "::ffff:127.0.0.1"} {
		target := net.JoinHostPort(host, fmt.Sprint(port))
		for _, line := range []string{"CONNECT " + target, "GET http://" + target + "/"} {
			got := talk(t, proxy, line+" HTTP/1.0\r\n\r\n", false)
			if !strings.HasPrefix(got, "HTTP/1.0 403") || !strings.Contains(got, "refuses loopback addresses unless its --egress-allow") {
				t.Errorf("%s: %q", line, got)
			}
		}
		if got := talk(t, proxy, socksRequest(host, port), false); got != socksAnswer(replyForbidden) {
			t.Errorf("SOCKS5 to %s: %q", target, got)
		}
	}
	if reached.Load() != 0 {
		t.Errorf("the server saw %d connections", reached.Load())
	}
}

func TestFailuresReachTheClientInItsOwnTerms(t *testing.T) {
	proxy := startProxy(t, func(_ context.Context, target string) (services.Duplex, error) {
		code, _, _ := strings.Cut(target, ":")
		return nil, services.Refuse(protocol.RefusalCode(code), "<b>the reason</b>")
	})
	for host, want := range map[string]struct {
		status int
		reply  socksReply
	}{
		string(protocol.RefusedForbidden):   {http.StatusForbidden, replyForbidden},
		string(protocol.RefusedMissing):     {http.StatusServiceUnavailable, replyNoNetwork},
		string(protocol.RefusedUnreachable): {http.StatusServiceUnavailable, replyNoNetwork},
		string(protocol.RefusedClosedPort):  {http.StatusBadGateway, replyRefused},
		string(protocol.RefusedTarget):      {http.StatusBadGateway, replyNoHost},
	} {
		answer := talk(t, proxy, "GET http://"+host+"/ HTTP/1.0\r\n\r\n", false)
		response, err := http.ReadResponse(bufio.NewReader(strings.NewReader(answer)), nil)
		meshtest.Must(t, err)
		_ = response.Body.Close()
		if response.StatusCode != want.status || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") || !strings.Contains(answer, "the reason") {
			t.Errorf("%s: %q, want %d with the reason as plain text", host, answer, want.status)
		}
		if got := talk(t, proxy, socksRequest(host, 80), false); got != socksAnswer(want.reply) {
			t.Errorf("%s: SOCKS5 answer %q, want reply %d", host, got, want.reply)
		}
	}
}

func TestRequestsThatAreNotServedDialNothing(t *testing.T) {
	proxy := startProxy(t, func(_ context.Context, target string) (services.Duplex, error) {
		t.Errorf("dialled %q", target)
		return nil, net.ErrClosed
	})
	for request, answer := range map[string]string{
		"GET / HTTP/1.0\r\nHost: site.test\r\n\r\n":            "HTTP/1.0 400",
		"GET ftp://site.test/ HTTP/1.0\r\n\r\n":                "HTTP/1.0 400",
		"CONNECT site.test HTTP/1.0\r\n\r\n":                   "HTTP/1.0 400",
		"CONNECT site.test:0 HTTP/1.0\r\n\r\n":                 "HTTP/1.0 400",
		socksRequest("a\r\nb\x1b", 80):                         socksAnswer(replyFailure),
		socksRequest("", 80):                                   socksAnswer(replyFailure),
		"\x05\x01\x02":                                         "\x05\xff",
		"\x04\x01\x00":                                         "\x05\xff",
		"\x05\x01\x00\x05\x03\x00\x01\x00\x00\x00\x00\x00\x00": socksAnswer(replyBadCommand),
		"\x05\x01\x00\x05\x01\x00\x09":                         socksAnswer(replyBadAddress),
	} {
		if got := talk(t, proxy, request, false); !strings.HasPrefix(got, answer) {
			t.Errorf("%q was answered %q, want %q", request, got, answer)
		}
	}
}

func FuzzReadSOCKS(f *testing.F) {
	f.Add([]byte(socksRequest("site.test", 443) + "payload"))
	f.Add([]byte("\x05\x02\x02\x00\x05\x01\x00\x01\xcb\x00\x71\x01\x00\x50"))
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x04" + strings.Repeat("\x20", 16) + "\x00\x50"))
	f.Add([]byte("\x05\x01\x02\x01\x01u\x02pw\x05\x01\x00\x01\xcb\x00\x71\x01\x00\x50"))
	read := func(in []byte) (target string, rest int, err error) {
		r := bytes.NewReader(in)
		var password Password
		if bytes.HasPrefix(in, []byte{socksVersion, 1, methodPassword}) {
			password = "pw"
		}
		target, err = readSOCKS(struct {
			io.Reader
			io.Writer
		}{r, io.Discard}, password)
		return target, r.Len(), err
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		target, rest, err := read(in)
		if err != nil {
			return
		}
		// It takes exactly the request: what it read is enough, and one byte less is not.
		request := in[:len(in)-rest]
		if again, _, err := read(request); err != nil || again != target {
			t.Fatalf("%q gives %q, but without its payload %q, %v", in, target, again, err)
		}
		if short, _, err := read(request[:len(request)-1]); err == nil {
			t.Fatalf("%q gives %q although it is cut short", request, short)
		}
	})
}

func FuzzCheckTarget(f *testing.F) {
	for _, seed := range []string{"site.test:443", "[2001:db8::1]:80", "[fe80::1%a\nb]:80", "a b:80", "é.test:80", ":80", "a:http", "a:+80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		shown := target
		if err := checkTarget(target); err != nil {
			shown = err.Error()
		} else if strings.ContainsAny(target, ` "'/\%<>+`) || strings.HasPrefix(target, ":") {
			t.Fatalf("accepted %q", target)
		}
		if strings.ContainsFunc(shown, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Fatalf("%q is not plain ASCII", shown)
		}
	})
}

func TestAClientWithoutThePasswordHoldsNoPlace(t *testing.T) {
	l := meshtest.Listen(t)
	meshtest.Go(t, func(ctx context.Context) error { ProxyWithPassword(ctx, l, "secret", nil, zap.NewNop()); return nil })
	for _, request := range []string{
		"POST http://site.test/ HTTP/1.1\r\nHost: site.test\r\nContent-Length: 1\r\n\r\n",
		"POST http://site.test/ HTTP/1.1\r\nHost: site.test\r\nTransfer-Encoding: chunked\r\n\r\n",
		"OPTIONS * HTTP/1.1\r\nHost: site.test\r\n\r\n",
	} {
		t.Run(strings.Fields(request)[0], func(t *testing.T) {
			t.Parallel()
			if got := talk(t, l.Addr().String(), request, false); !strings.HasPrefix(got, "HTTP/1.1 407") {
				t.Errorf("%q was answered %q", request, got)
			}
		})
	}
}
