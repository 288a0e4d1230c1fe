package serve

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/certs"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
	"github.com/mudler/edgevpn/pkg/services/userspace"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// noAuthority is an open network's answer. test/managed has the sites with certificates.
type noAuthority struct{}

func (noAuthority) HostName(string) (string, error) { return "", certs.ErrNoAuthority }

func (noAuthority) Certificate(context.Context, string) (*tls.Certificate, error) {
	return nil, certs.ErrNoAuthority
}

// pair returns node0's service, and node1's network once the two know each other.
func pair(t *testing.T) (*Service, *userspace.Network) {
	nodes := nodetest.Nodes(t, 2)
	var networks []*userspace.Network
	for _, n := range nodes {
		network, err := userspace.Join(n, userspace.Config{})
		meshtest.Must(t, err)
		t.Cleanup(func() { meshtest.Must(t, network.Close()) })
		networks = append(networks, network)
	}
	s, err := Start(nodes[0], networks[0].Network, noAuthority{})
	meshtest.Must(t, err)
	t.Cleanup(func() { meshtest.Must(t, s.Close()) })
	nodetest.Wait(t, "the nodes to know each other", func() bool {
		for i, n := range networks {
			own := networks[1-i].Addresses()
			if len(own) == 0 {
				return false
			} else if m, _ := n.WhoIs(own[len(own)-1].String()); m.Name == "" {
				return false
			}
		}
		return true
	})
	return s, networks[1]
}

// get asks over IPv6, whose addresses never move.
func get(from *userspace.Network, url, host string) string {
	request, _ := http.NewRequest(http.MethodGet, url, nil)
	request.Host = host
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		return from.DialContext(ctx, "tcp6", address)
	}
	client := http.Client{Timeout: meshtest.Patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func greet(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, r.Host, " ", r.Header.Get(HeaderChosenName))
}

func TestSitesOfAnOpenNetwork(t *testing.T) {
	t.Parallel()
	s, other := pair(t)
	target := startService(t, greet)
	own, err := s.Add(t.Context(), types.Site{Target: target})
	meshtest.Must(t, err)
	wiki, err := s.Add(t.Context(), types.Site{Name: "wiki", Target: target, Port: 81})
	meshtest.Must(t, err)
	if own.URL != "http://node0.edgevpn.internal/" || wiki.URL != "http://wiki.edgevpn.internal:81/" || !strings.Contains(fmt.Sprint(own.Notes), "plain HTTP") {
		t.Fatalf("got %+v and %+v", own, wiki)
	}
	nodetest.Wait(t, "the site under its own name", func() bool { return get(other, wiki.URL, "") == "200 wiki.edgevpn.internal:81 node1" })
	// A rule may allow one port and not the other.
	if got := get(other, own.URL, "wiki.edgevpn.internal:81"); !strings.HasPrefix(got, "421") {
		t.Errorf("a site on another's port: %s", got)
	}

	meshtest.Must(t, s.network.Names.Publish("printer", dns.Records{"A": "192.0.2.1"}))
	for name, want := range map[string]string{"printer": "leads elsewhere", "node1": "belong to member node1"} {
		if _, err := s.Add(t.Context(), types.Site{Name: name, Target: target, Port: 82}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the name %s: %v", name, err)
		}
	}
	meshtest.WantRefusal(t, s.Remove("."), protocol.RefusedMissing, "does not serve")
	meshtest.Must(t, s.Remove(wiki.URL))
	if names := s.network.Names.Directory().Names; len(names) != 1 || len(s.List(t.Context())) != 1 {
		t.Errorf("the names %v and the sites %v are left", names, s.List(t.Context()))
	}
	meshtest.Must(t, s.Remove("Node0"))
	for _, port := range []string{":80", ":81", ":82"} {
		l, err := s.network.Listen("tcp", port)
		meshtest.Must(t, err)
		meshtest.Must(t, l.Close())
	}
}

func TestOneCallerCannotTakeEveryConnection(t *testing.T) {
	t.Parallel()
	s, other := pair(t)
	site, err := s.Add(t.Context(), types.Site{Target: startService(t, greet)})
	meshtest.Must(t, err)
	id, _ := s.network.Names.Directory().FindHost("node1")
	for range MaxPerCaller - 1 {
		s.connections.Acquire(id, MaxPerCaller, MaxInAll)
	}
	last, err := other.Dial("tcp6", "node0:80")
	meshtest.Must(t, err)
	defer last.Close()
	meshtest.Must(t, last.SetDeadline(time.Now().Add(meshtest.Patience)))
	send(t, last, "GET / HTTP/1.1", "Host: node0.edgevpn.internal", "")
	_, err = last.Read(make([]byte, 1))
	meshtest.Must(t, err)
	if got := get(other, site.URL, ""); strings.HasPrefix(got, "200") {
		t.Errorf("past the limit: %s", got)
	}
	meshtest.Must(t, last.Close())
	nodetest.Wait(t, "room for another", func() bool { return strings.HasPrefix(get(other, site.URL, ""), "200") })

	for s.requests.Acquire(id, MaxPerCaller+1, MaxInAll) { // one over, for the last request may yet leave
	}
	nodetest.Wait(t, "a request to be refused", func() bool { return strings.HasPrefix(get(other, site.URL, ""), "503") })
}
