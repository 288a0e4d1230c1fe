package api_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/internal/daemontest"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// fixture is the API of one node, on loopback, in a network of two.
type fixture struct {
	t           *testing.T
	self, other *node.Node
	daemon      *edgevpn.Daemon
	url         string
}

// serve starts a daemon, alone in its network.
func serve(t *testing.T, c edgevpn.Config) *fixture {
	d := daemontest.Start(t, c)
	return &fixture{t: t, daemon: d, self: d.Node(), url: "http://" + d.APIAddress().String()}
}

func newFixture(t *testing.T) *fixture {
	f, network := serve(t, daemontest.WithAPI(t, "node0", "")), nodetest.NewNetwork(t)
	network.Token = f.self.Network()
	f.other = network.StartAlone("node1", nodetest.Bootstrap(f.self))
	nodetest.WaitMember(t, f.self, f.other.ID())
	nodetest.WaitMember(t, f.other, f.self.ID())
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
