package node_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

func hasWarning(n *node.Node, code string) func() bool {
	return func() bool {
		for _, w := range n.Warnings() {
			if w.Code == code {
				return true
			}
		}
		return false
	}
}

func TestMembersLearnOfEachOtherThroughAThird(t *testing.T) {
	w := nodetest.NewNetwork(t)
	core, logs := observer.New(zap.InfoLevel)
	hub := w.Start("hub")
	a := w.StartAlone("a", nodetest.Bootstrap(hub), node.WithLogger(zap.New(core)))
	b := w.StartAlone("b", nodetest.Bootstrap(hub))
	b.Handle("/test", func(s network.Stream) {
		_, _ = io.WriteString(s, "hello")
		_ = s.Close()
	})
	nodetest.WaitMember(t, a, b.ID())
	s, err := a.OpenStream(t.Context(), b.ID(), "/test")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(s); string(got) != "hello" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	want := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(node.PartsOf(b).Reach.Socket().Port()))
	if l, _ := node.PartsOf(a).Links.Link(b.ID()); l.Remote != want {
		t.Errorf("the link leads to %v, want %v", l.Remote, want)
	}

	nodetest.Wait(t, "both arrivals in the log", func() bool { return logs.FilterMessage("peer joined").Len() == 2 })
	if logs.FilterField(zap.String("name", "b")).Len() != 1 || logs.Len() != 3 {
		t.Errorf("the log: %v", logs.All())
	}
}

func TestTheRecordFollowsTheNode(t *testing.T) {
	nodes := nodetest.Nodes(t, 2)
	if nodes[0].Members()[0].VPN {
		t.Error("a node without a tunnel claims one")
	}
	node.SetTunnel(nodes[1], "edgevpn0", func(netip.Addr) bool { return false })
	nodetest.Wait(t, "the new record", func() bool { return nodes[0].Members()[0].VPN })
}

func TestAnotherTokenGetsNoLedger(t *testing.T) {
	inside := nodetest.NewNetwork(t).Start("inside")
	outside := nodetest.NewNetwork(t).StartAlone("outside", nodetest.Bootstrap(inside))
	nodetest.Wait(t, "the warning", hasWarning(outside, "wrong-token"))
	if _, leaked := nodetest.Ledger(outside).GetKey(protocol.NodesBucket, inside.ID().String()); leaked || len(inside.Members())+len(outside.Members()) > 0 {
		t.Errorf("leaked %v, members %v and %v", leaked, inside.Members(), outside.Members())
	}
}

func TestNeverDialsThroughTheTunnel(t *testing.T) {
	w := nodetest.NewNetwork(t)
	hub := w.Start("hub")
	a := w.New("a", nodetest.Bootstrap(hub))
	node.SetTunnel(a, "edgevpn0", netip.Addr.IsLoopback)
	if err := a.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := node.PartsOf(a).Links.Connect(t.Context(), hub.ID()); err == nil || len(hub.Connected()) > 0 {
		t.Errorf("connecting gave %v", err)
	}
}

func TestABlockedSubnetIsNotAccepted(t *testing.T) {
	w := nodetest.NewNetwork(t)
	hub := w.Start("hub", node.WithBlockedSubnets(netip.MustParsePrefix("127.0.0.0/8")))
	if err := node.PartsOf(w.StartAlone("a", nodetest.Bootstrap(hub))).Links.Connect(t.Context(), hub.ID()); err == nil || len(hub.Connected()) > 0 {
		t.Errorf("connecting gave %v", err)
	}
}

func TestARestartNeedsOnlyTheStateDirectory(t *testing.T) {
	w, root := nodetest.NewNetwork(t), t.TempDir()
	hub := w.Start("hub")
	first := w.Start("a", w.State(root))
	port, known := node.PartsOf(first).Reach.Socket().Port(), first.State().Path(node.KnownPeersFile)
	w.Stop(first)

	// Known peers are enough, as after `edgevpn identity reset`.
	if err := os.Remove(first.State().Path(blockchain.StoreFile)); err != nil {
		t.Fatal(err)
	}
	second := w.New("a", w.State(root))
	if second.ID() != first.ID() || node.PartsOf(second).Reach.Socket().Port() != port || !node.PartsOf(second).Reach.Trusted(hub.ID()) {
		t.Errorf("ID %s on port %d, was %s on %d; the hub is known: %v", second.ID(), node.PartsOf(second).Reach.Socket().Port(), first.ID(), port, node.PartsOf(second).Reach.Trusted(hub.ID()))
	}
	if err := second.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	nodetest.WaitMember(t, second, hub.ID())
	w.Stop(second)

	// So is the ledger, and neither a damaged file nor a lost port stops the node.
	if err := os.WriteFile(known, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	squatter, err := net.ListenPacket("udp4", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	third := w.StartAlone("a", w.State(root))
	nodetest.Wait(t, "a link", func() bool { return len(third.Connected()) == 1 })
}

func TestAPortInUseIsOneLine(t *testing.T) {
	w := nodetest.NewNetwork(t)
	port := node.PartsOf(w.Start("first")).Reach.Socket().Port()
	for _, listen := range []string{"/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0"} {
		_, err := node.New(node.WithNetwork(w.Token), node.ListenAddresses(listen), node.WithPort(uint16(port)))
		if text := fmt.Sprint(err); !strings.Contains(text, fmt.Sprint("port ", port, ": address already in use")) ||
			!strings.Contains(text, "--port") || strings.Contains(text, "\n") {
			t.Errorf("%s: %v", listen, err)
		}
	}
}

func TestBadOptions(t *testing.T) {
	network := node.WithNetwork(nodetest.NewNetwork(t).Token)
	for want, options := range map[string][]node.Option{
		"no token":    {nil},
		"token is":    {node.FromBase64(false, false, "nonsense", nil, nil)},
		"config file": {node.FromYaml(false, false, "/no/such/file", nil, nil)},
		"private key": {network, node.WithPrivKey([]byte{1})},
		"name":        {network, node.WithName("two\nlines")},
		"listen":      {network, node.ListenAddresses("4001")},
	} {
		if _, err := node.New(options...); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want an error about %q, got %v", want, err)
		}
	}
}

func TestLifeCycle(t *testing.T) {
	w := nodetest.NewNetwork(t)
	unstarted := w.New("unstarted")
	if err := errors.Join(unstarted.Close(), unstarted.Close()); err != nil {
		t.Error(err)
	}
	if err := unstarted.Start(t.Context()); !errors.Is(err, link.ErrClosed) {
		t.Errorf("starting a closed node: %v", err)
	}

	hub := w.Start("hub")
	ctx, cancel := context.WithCancel(t.Context())
	var order []int
	service := func(i int) node.NetworkService {
		return func(ctx context.Context, _ node.Config, n *node.Node, _ *blockchain.Ledger) error {
			if order = append(order, i); i == 2 {
				nodetest.WaitMember(t, n, hub.ID())
				cancel()
				<-ctx.Done()
			}
			return nil
		}
	}
	n := w.New("n", nodetest.Bootstrap(hub), node.WithDHT(discovery.NewDHT()), node.WithNetworkService(service(1), service(2)))
	if err := n.Start(ctx); err != nil || !slices.Equal(order, []int{1, 2}) {
		t.Errorf("%v, services %v", err, order)
	}
	nodetest.Wait(t, "the node to close with its context", func() bool { return len(hub.Connected()) == 0 })
}

// lines is a node.StandardLogger.
type lines struct {
	sync.Mutex
	info []string
}

func (*lines) Debug(...any) {}
func (*lines) Warn(...any)  {}
func (*lines) Error(...any) {}
func (l *lines) Info(args ...any) {
	l.Lock()
	defer l.Unlock()
	l.info = append(l.info, fmt.Sprint(args...))
}

func TestTheNamesOf035(t *testing.T) {
	w, log := nodetest.NewNetwork(t), &lines{}
	data := node.GenerateNewConnectionData(60, 1000)
	n := w.StartAlone("old", node.FromBase64(false, false, data.Base64(), nil, nil), node.FromBase64(true, true, "", nil, nil),
		node.MaxMessageSize(2000), node.Logger(log))
	if got := n.Network(); got.ID() != data.ID() || got.OTP.DHT.Interval != 60 || data.MaxMessageSize != 1000 || got.MaxMessageSize != 2000 {
		t.Errorf("the token is %s", got.YAML())
	}
	w.Stop(n)
	if len(log.info) != 1 || !strings.HasPrefix(log.info[0], "node started") {
		t.Errorf("logged %q", log.info)
	}
}
