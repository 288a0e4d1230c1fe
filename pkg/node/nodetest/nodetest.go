// Package nodetest runs nodes inside a test's own process. They listen on
// loopback only, with the DHT, mDNS and port mapping off, enforce ownership,
// and are closed when the test ends.
//
//	network := nodetest.NewNetwork(t)
//	a, b := network.Start("a"), network.Start("b")
package nodetest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/goleak"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
)

// Patience only decides how soon a broken test gives up.
const Patience = 30 * time.Second

// Main is the body of a TestMain that fails if the tests leave a goroutine behind.
func Main(m *testing.M, ignore ...goleak.Option) {
	// libp2p's byte counters share one for the life of the process.
	goleak.VerifyTestMain(m, append(ignore, goleak.IgnoreAnyFunction("github.com/libp2p/go-flow-metrics.(*sweeper).run"))...)
}

// Network is the nodes of one token.
type Network struct {
	Token token.Network

	t       testing.TB
	mu      sync.Mutex
	running []*node.Node
}

// NewNetwork returns a network with a new token and no node.
func NewNetwork(t testing.TB) *Network {
	return &Network{Token: token.Generate(token.DefaultInterval), t: t}
}

// Nodes starts count nodes of a new network, named node0 and so on.
func Nodes(t testing.TB, count int, options ...node.Option) []*node.Node {
	t.Helper()
	network, nodes := NewNetwork(t), make([]*node.Node, count)
	for i := range nodes {
		nodes[i] = network.Start(fmt.Sprint("node", i), options...)
	}
	return nodes
}

// New returns a node that has not been started and knows of no other.
func (w *Network) New(name string, options ...node.Option) *node.Node {
	w.t.Helper()
	n, err := node.New(slices.Concat([]node.Option{
		node.WithNetwork(w.Token), node.WithName(name), node.WithOwnership(blockchain.Enforce),
		node.ListenAddresses("/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0"),
	}, options)...)
	if err != nil {
		w.t.Fatalf("node %s: %v", name, err)
	}
	w.t.Cleanup(func() { w.Stop(n) })
	return n
}

// StartAlone starts a node that knows of no other, unless options tell it of one.
func (w *Network) StartAlone(name string, options ...node.Option) *node.Node {
	w.t.Helper()
	n := w.New(name, options...)
	if err := n.Start(context.Background()); err != nil {
		w.t.Fatalf("node %s: %v", name, err)
	}
	return n
}

// Start starts a node with the earlier ones as its bootstrap peers, and waits
// until it and they have each other's records. Use Stop to end one early.
func (w *Network) Start(name string, options ...node.Option) *node.Node {
	w.t.Helper()
	w.mu.Lock()
	others := slices.Clone(w.running)
	w.mu.Unlock()
	n := w.StartAlone(name, append(slices.Clone(options), Bootstrap(others...))...)
	for _, other := range others {
		WaitMember(w.t, n, other.ID())
		WaitMember(w.t, other, n.ID())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = append(w.running, n)
	return n
}

// Stop closes a node, and its state directory if it has one.
func (w *Network) Stop(n *node.Node) {
	w.t.Helper()
	w.mu.Lock()
	w.running = slices.DeleteFunc(w.running, func(other *node.Node) bool { return other == n })
	w.mu.Unlock()
	if err := n.Close(); err != nil {
		w.t.Errorf("close node %s: %v", n.Name(), err)
	}
	if n.State() != nil {
		_ = n.State().Close() // the test may have done so
	}
}

// State opens a slot in the state directory root. After Stop, the same root
// gives a new node the old one's identity, port, ledger and known peers.
func (w *Network) State(root string) node.Option {
	w.t.Helper()
	dir, err := state.Open(root, w.Token.ID(), state.RoleNode)
	if err != nil {
		w.t.Fatal(err)
	}
	return node.WithState(dir)
}

// Bootstrap makes the nodes the bootstrap peers of another.
func Bootstrap(nodes ...*node.Node) node.Option {
	var addrs []ma.Multiaddr
	for _, n := range nodes {
		for _, addr := range n.ListenAddrs() {
			addrs = append(addrs, ma.StringCast(addr))
		}
	}
	return node.WithBootstrapPeers(addrs...)
}

// Ledger returns a node's ledger.
func Ledger(n *node.Node) *blockchain.Ledger { return node.PartsOf(n).Ledger }

// WaitMember waits until n has the record of p, and takes p for live.
func WaitMember(t testing.TB, n *node.Node, p peer.ID) {
	t.Helper()
	Wait(t, fmt.Sprintf("%s to know %s", n.Name(), p), func() bool {
		return slices.ContainsFunc(n.Members(), func(m node.Member) bool { return m.ID == p && m.Live && m.Name != "" })
	})
}

// Wait polls until done returns true, and fails the test after Patience.
func Wait(t testing.TB, what string, done func() bool) {
	t.Helper()
	poll := time.NewTicker(5 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(Patience); !done(); <-poll.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
