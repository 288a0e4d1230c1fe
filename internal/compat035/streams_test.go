package compat035_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/standin"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/egress"
	"github.com/mudler/edgevpn/pkg/services/files"
	"github.com/mudler/edgevpn/pkg/services/forward"
)

// pair is one node of each program.
type pair struct {
	mixed
	node *node.Node
	mesh *services.Local
	old  *standin.Node
}

func newPair(t *testing.T, theirs string, options ...node.Option) pair {
	p := pair{mixed: newMixed(t)}
	p.node = p.native("a", blockchain.Observe, "", options...)
	p.mesh = must(services.Of(p.node))(t)
	p.old = p.mixed.old(standin.Config{Mode: theirs}, "", p.node)
	return p
}

func inEachForm(t *testing.T, test func(*testing.T, pair)) {
	t.Helper()
	t.Parallel()
	for _, mode := range []string{"off", "enforce"} {
		t.Run(mode, func(t *testing.T) { test(t, newPair(t, mode)) })
	}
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

// background runs work until the test ends.
func (p pair) background(work func(context.Context) error) {
	var running sync.WaitGroup
	p.t.Cleanup(running.Wait)
	running.Go(func() {
		if err := work(p.t.Context()); err != nil {
			p.t.Error(err)
		}
	})
}

// offer has the 0.35 peer serve an entry, and waits until we know of that.
func (p pair) offer(bucket, key string, value any, id libp2pprotocol.ID, serve func(network.Stream)) {
	p.old.Serve(id, serve)
	p.old.Announce(bucket, key, value)
	p.wait("the offer", func() bool { return valueAt(p.node, bucket, key) != "" })
	if self := p.node.ID().String(); testing.Short() { // an emulated peer takes longer to list a user than a first call waits
		value := must(blockchain.Marshal(protocol.User{PeerID: self}))(p.t)
		must(nodetest.Ledger(p.node).Hold(protocol.UsersBucket, self, value))(p.t)
		p.wait("the peer to list us", func() bool { return p.old.Get(protocol.UsersBucket, self) != "" })
	}
}

// call has the 0.35 peer send text to our entry, once it sees that, and returns the answer.
func (p pair) call(bucket, key string, id libp2pprotocol.ID, request string) (string, error) {
	p.wait("our offer", func() bool { return p.old.Get(bucket, key) != "" })
	p.old.BeUser()
	s, err := p.old.Host.NewStream(p.t.Context(), p.node.ID(), id)
	if err != nil {
		return "", err
	}
	defer s.Close()
	if _, err := io.WriteString(s, request); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(s)
	return string(answer), err
}

const webRequest = "GET /path HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n"

// webServer returns the address of a server that answers with the path that it was asked for.
func webServer(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "asked for %q", r.RequestURI) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func wantPage(t *testing.T, answer string, err error) {
	t.Helper()
	if err != nil || !strings.HasSuffix(answer, `asked for "/path"`) {
		t.Errorf("got %q, %v", answer, err)
	}
}

func TestServicesBothWays(t *testing.T) {
	inEachForm(t, func(t *testing.T, p pair) {
		target := webServer(t)
		p.background(func(ctx context.Context) error {
			return forward.Expose(ctx, p.mesh, forward.Service{Name: "ours", Target: target}, zap.NewNop())
		})
		answer, err := p.call(protocol.ServicesBucket, "ours", standin.Service, fmt.Sprintf(webRequest, target))
		wantPage(t, answer, err)

		// The server speaks first, as ssh does.
		p.offer(protocol.ServicesBucket, "theirs", standin.Offer{PeerID: p.old.ID().String(), Name: "theirs"}, standin.Service, func(s network.Stream) {
			fmt.Fprint(s, "name? ")
			name, _ := bufio.NewReader(s).ReadString('\n')
			fmt.Fprint(s, "hello ", name)
		})
		c := must(services.Reach(t.Context(), p.mesh, services.Service, "theirs", ""))(t)
		defer c.Close()
		in := bufio.NewReader(c)
		prompt := must(in.ReadString(' '))(t)
		fmt.Fprintln(c, "a")
		if got := prompt + string(must(io.ReadAll(in))(t)); got != "name? hello a\n" {
			t.Errorf("got %q", got)
		}
	})
}

func TestFilesBothWays(t *testing.T) {
	inEachForm(t, func(t *testing.T, p pair) {
		content, path := strings.Repeat("0123456789", 30_000), filepath.Join(t.TempDir(), "file")
		p.offer(protocol.FilesBucket, "theirs", standin.Offer{PeerID: p.old.ID().String(), Name: "theirs"}, standin.File, func(s network.Stream) {
			fmt.Fprint(s, content)
		})
		// As the command does, since such a peer does not say when it has listed us as a user.
		must(files.Receive(t.Context(), p.mesh, files.Request{Name: "theirs", Path: path, Wait: files.DefaultWait}, zap.NewNop()))(t)
		p.background(func(ctx context.Context) error { return files.Send(ctx, p.mesh, "ours", path, zap.NewNop()) })
		if got, err := p.call(protocol.FilesBucket, "ours", standin.File, ""); err != nil || got != content {
			t.Errorf("%d of %d bytes came back: %v", len(got), len(content), err)
		}
	})
}

func TestAFileThatBreaksOffIsNotKept(t *testing.T) {
	p, path := newPair(t, "enforce"), filepath.Join(t.TempDir(), "file")
	p.offer(protocol.FilesBucket, "theirs", standin.Offer{PeerID: p.old.ID().String(), Name: "theirs"}, standin.File, func(s network.Stream) {
		fmt.Fprint(s, "half")
		_ = s.Reset()
	})
	_, err := files.Receive(t.Context(), p.mesh, files.Request{Name: "theirs", Path: path}, zap.NewNop())
	if _, absent := os.Stat(path); err == nil || absent == nil {
		t.Errorf("the transfer: %v; the file: %v", err, absent)
	}
}

func TestOurExitServesAnOldProxyBehindItsGuard(t *testing.T) {
	inEachForm(t, func(t *testing.T, p pair) {
		target := webServer(t)
		ask := func(allow ...netip.Prefix) (string, error) {
			defer must(egress.Start(p.node, p.mesh, egress.Config{Allow: allow}))(t).Close()
			p.wait("the exit", func() bool { return valueAt(p.node, protocol.EgressBucket, p.node.ID().String()) != "" })
			return p.call(protocol.EgressBucket, p.node.ID().String(), standin.Egress, fmt.Sprintf(webRequest, target))
		}
		answer, err := ask(netip.MustParsePrefix("127.0.0.1/32"))
		wantPage(t, answer, err)
		if answer, err := ask(); !strings.HasPrefix(answer, "HTTP/1.1 403") {
			t.Errorf("for an address of the exit's own host: %q, %v", answer, err)
		}
	})
}

func TestOurProxyUsesAnOldExit(t *testing.T) {
	inEachForm(t, func(t *testing.T, p pair) {
		p.offer(protocol.EgressBucket, p.old.ID().String(), "ok", standin.Egress, func(s network.Stream) {
			if r, err := http.ReadRequest(bufio.NewReader(s)); err == nil {
				fmt.Fprintf(s, "HTTP/1.1 200 OK\r\n\r\n%s was asked for %q", r.Host, r.RequestURI)
			}
		})
		l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
		p.background(func(ctx context.Context) error {
			egress.Proxy(ctx, l, egress.ThroughExits(p.mesh, nil, zap.NewNop()), zap.NewNop())
			return nil
		})
		transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: l.Addr().String()})}
		defer transport.CloseIdleConnections()
		for range 2 { // such an exit takes one request on each stream
			response, err := transport.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://site.test/path", nil))(t))
			if err != nil {
				t.Fatal(err)
			}
			answer, err := io.ReadAll(response.Body)
			response.Body.Close()
			if string(answer) != `site.test was asked for "/path"` {
				t.Errorf("got %q, %v", answer, err)
			}
		}
	})
}

func TestAnOldClientIsNeverSentToTheWrongService(t *testing.T) {
	p, target := newPair(t, "enforce"), webServer(t)
	for _, name := range []string{"one", "two"} {
		p.background(func(ctx context.Context) error {
			return forward.Expose(ctx, p.mesh, forward.Service{Name: name, Target: target}, zap.NewNop())
		})
	}
	p.wait("the warning", func() bool { return warns(p.node, "legacy-ambiguous", `services ["one" "two"]`) })
	if answer, err := p.call(protocol.ServicesBucket, "two", standin.Service, fmt.Sprintf(webRequest, target)); err == nil {
		t.Errorf("got %q", answer)
	}
}
