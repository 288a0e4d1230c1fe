package serve

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
	"github.com/mudler/edgevpn/pkg/services/overlay"
)

var visitor = caller{Member: overlay.Member{ID: "id", Name: "laptop", User: "é\r\nEdgevpn-Name: boss", Tags: []string{"staff", "a,b"}}}

// callSite returns a connection whose requests reach target as the visitor's.
func callSite(t *testing.T, target string) *net.TCPConn {
	one := newSite(record{Site: types.Site{Target: target}}, zap.NewNop())
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { one.pass(w, r, "wiki.test", visitor) }))
	t.Cleanup(front.Close)
	t.Cleanup(one.end)
	return meshtest.DialTCP(t, front.Listener.Addr().String())
}

func startService(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func send(t *testing.T, c net.Conn, lines ...string) {
	_, err := io.WriteString(c, strings.Join(lines, "\r\n")+"\r\n")
	meshtest.Must(t, err)
}

// received returns what a service gets of a request, whose body it has read.
func received(t *testing.T, lines ...string) *http.Request {
	got := make(chan *http.Request, 1)
	send(t, callSite(t, startService(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		got <- r.Clone(r.Context())
	})), lines...)
	return meshtest.Receive(t, got)
}

func TestACallerCannotSayWhoItIs(t *testing.T) {
	got := received(t, "POST /a%2Fb?x=1;y=2 HTTP/1.1", "Host: WIKI.test.", "Cookie: kept",
		"Edgevpn-Name: boss", "EDGEVPN_USER: boss", "edgevpn.tags: admin", "X-Edgevpn-Id: other", "Edge~vpn-New: 1",
		"X_Forwarded_For: 10.0.0.1", "X-Forwarded-For: 10.0.0.1", "X-Forwarded-User: boss", "Forwarded: for=10.0.0.1", "X-Real-IP: 10.0.0.1", "Remote_User: boss",
		"Tailscale-User-Login: boss@example.com", "X-WEBAUTH-USER: boss",
		"Connection: Edgevpn-Id, Edgevpn-User, X-Forwarded-For", "Trailer: Edgevpn-Name", "Transfer-Encoding: chunked", "",
		"1", "x", "0", "Edgevpn-Name: boss", "Edgevpn-Tags: admin", "")
	want := http.Header{
		"Cookie": {"kept"}, "Connection": {"close"},
		"Edgevpn-Id": {visitor.ID.String()}, "Edgevpn-Chosen-Name": {"laptop"},
		"Edgevpn-User": {"%C3%A9%0D%0AEdgevpn-Name:%20boss"}, "Edgevpn-Tags": {"staff,a%2Cb"},
		"X-Forwarded-For": {"127.0.0.1"}, "X-Forwarded-Host": {"wiki.test"}, "X-Forwarded-Proto": {"http"},
	}
	if !reflect.DeepEqual(got.Header, want) || len(got.Trailer) > 0 || got.Host != "wiki.test" || got.RequestURI != "/a%2Fb?x=1;y=2" {
		t.Errorf("the service got %s on %s with\n%v and the trailer %v; want\n%v", got.RequestURI, got.Host, got.Header, got.Trailer, want)
	}
}

// A service that is not told to close could take a body, or what follows an upgrade, for requests.
func TestOnlyAWebSocketOutlastsItsRequest(t *testing.T) {
	for _, c := range []struct{ upgrade, body, want string }{
		{"websocket", "", "Upgrade websocket"}, {"h2c", "", "close "}, {"websocket, h2c", "", "close "}, {"websocket", "GET /", "close "},
	} {
		got := received(t, "GET / HTTP/1.1", "Host: wiki.test", "Connection: Upgrade", "Upgrade: "+c.upgrade, fmt.Sprint("Content-Length: ", len(c.body)), "", c.body)
		if seen := got.Header.Get("Connection") + " " + got.Header.Get("Upgrade"); seen != c.want {
			t.Errorf("%+v: the service got %q", c, seen)
		}
	}
}

// One web server may be behind two sites that have different rules, and tell them apart by name.
func TestACallerCannotNameAnotherSiteToTheService(t *testing.T) {
	target := startService(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) })
	for _, uri := range []string{"/", "//other.test/", "http://other.test/", "x:http://other.test/"} {
		c := callSite(t, target)
		send(t, c, "GET "+uri+" HTTP/1.1", "Host: wiki.test", "")
		response, err := http.ReadResponse(bufio.NewReader(c), nil)
		meshtest.Must(t, err)
		body, _ := io.ReadAll(response.Body)
		meshtest.Must(t, response.Body.Close())
		if string(body) != "wiki.test" && response.StatusCode != http.StatusBadRequest {
			t.Errorf("%s: got %s: %s", uri, response.Status, body)
		}
	}
}

func TestAnUploadGoesOnWhileItIsAnswered(t *testing.T) {
	c := callSite(t, startService(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			fmt.Fprintln(w, lines.Text())
		}
	}))
	answers := bufio.NewReader(c)
	for range 2 { // the connection must be fit for another
		send(t, c, "POST / HTTP/1.1", "Host: wiki.test", "Transfer-Encoding: chunked", "", "4", "one\n")
		response, err := http.ReadResponse(answers, nil)
		meshtest.Must(t, err)
		body := bufio.NewReader(response.Body)
		first, _ := body.ReadString('\n')
		send(t, c, "4", "two\n", "0", "")
		if rest, err := io.ReadAll(body); first+string(rest) != "one\ntwo\n" || err != nil {
			t.Errorf("got %q and %q, %v", first, rest, err)
		}
		meshtest.Must(t, response.Body.Close())
	}
}

func TestAServiceThatIsDownIsExplained(t *testing.T) {
	target := meshtest.ClosedPort(t)
	c := callSite(t, target)
	send(t, c, "POST / HTTP/1.1", "Host: wiki.test", "Content-Length: 2", "", "")
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	meshtest.Must(t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusBadGateway || !strings.Contains(string(body), "connection refused") || strings.Contains(string(body), target) {
		t.Errorf("got %s: %s", response.Status, body)
	}
}

func TestSitesAsPeopleTypeThem(t *testing.T) {
	for given, want := range map[types.Site]string{
		{Target: "3000"}: " localhost:3000", {Target: ":03000\r"}: " localhost:3000", {Target: "0.0.0.0:80"}: " localhost:80",
		{Target: "http://LocalHost:5173/"}: " localhost:5173", {Target: "http://[::1]"}: " [::1]:80", {Target: "172.17.0.2:80"}: " 172.17.0.2:80",
		{Name: " Wiki.edgevpn.internal ", Target: "1"}: "wiki localhost:1", {Name: "wiki.corp.example.", Target: "1"}: "wiki.corp.example localhost:1",
		{Target: "off"}: "no port to serve", {Target: "0"}: "no port to serve", {Target: "65536"}: "no port to serve", {}: "no port to serve",
		{Target: "https://localhost:1"}: "plain HTTP", {Target: "http://localhost:1/app"}: "leave out", {Target: "http://me:secret@h:1"}: "not the URL",
		{Name: "a_b", Target: "1"}: "no name", {Name: "*.a", Target: "1"}: "no name", {Name: " ", Target: "1"}: "no name", {Name: "a\nb", Target: "1"}: `"a\nb" is no name`,
	} {
		s, err := normalize(given)
		if err == nil && s.Name+" "+s.Target != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %+v, %v; want %q", given, s, err, want)
		}
	}
}

func FuzzParseTarget(f *testing.F) {
	f.Add("http://[::1]:80/")
	f.Fuzz(func(t *testing.T, given string) {
		if target, err := parseTarget(given); err == nil {
			if again, err := parseTarget(target); again != target {
				t.Errorf("%q gives %q, and that %q, %v", given, target, again, err)
			}
		}
	})
}

func FuzzEscape(f *testing.F) {
	f.Add("a,b %41\r\n\xff")
	f.Fuzz(func(t *testing.T, value string) {
		escaped := escape(value)
		if back, err := url.PathUnescape(escaped); back != value || err != nil || strings.ContainsAny(escaped, ", \r\n\x00") {
			t.Errorf("%q gives %q", value, escaped)
		}
	})
}
