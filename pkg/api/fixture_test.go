package api

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/zones"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// fixture is the API of one node, on loopback, in a network of two.
type fixture struct {
	t           *testing.T
	server      *Server
	self, other *node.Node
	url, socket string
}

func newFixture(t *testing.T) *fixture {
	nodes := nodetest.Nodes(t, 2)
	f := &fixture{t: t, self: nodes[0], other: nodes[1], socket: filepath.Join(t.TempDir(), ControlSocket)}
	names := must(dns.Join(f.self, nil))(t)
	t.Cleanup(func() { names.Close() })
	hosted := must(zones.Start(f.self))(t)
	t.Cleanup(func() { hosted.Close() })
	f.server = must(New(Config{Node: f.self, Names: names, Zones: hosted, Version: "test"}))(t)
	t.Cleanup(func() { f.server.Close() })
	l := must(Listen(t.Context(), Endpoint{Address: "127.0.0.1:0"}))(t)
	f.url = "http://" + l.Addr().String()
	f.server.Serve(l)
	f.server.Serve(must(ListenControl(t.Context(), f.socket))(t))
	return f
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

// open sends a request such as "GET /api/status".
func (f *fixture) open(line, body string) *http.Response {
	f.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request := must(http.NewRequestWithContext(f.t.Context(), method, f.url+path, strings.NewReader(body)))(f.t)
	request.Close = true
	return must(http.DefaultTransport.RoundTrip(request))(f.t)
}

func (f *fixture) call(line, body string) (status int, answer string) {
	f.t.Helper()
	response := f.open(line, body)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body))(f.t))
}

// want requires a status, and an answer that contains part.
func (f *fixture) want(line, body string, status int, part string) {
	f.t.Helper()
	if got, answer := f.call(line, body); got != status || !strings.Contains(answer, part) {
		f.t.Errorf("%s: got %d %.300s; want %d with %s", line, got, answer, status, part)
	}
}
