package compat035_test

import (
	"encoding/json"
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"

	"github.com/mudler/edgevpn/internal/standin"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6")       // the tests mostly wait
	nodetest.Main(m, goleak.IgnoreCurrent()) // go-log starts a goroutine when it is imported
}

// mixed is a network of both programs, on loopback.
type mixed struct {
	*nodetest.Network
	t *testing.T
}

func newMixed(t *testing.T) mixed {
	t.Parallel()
	return mixed{nodetest.NewNetwork(t), t}
}

// native starts one of ours that claims an address, unless that is empty.
func (m mixed) native(name string, mode blockchain.Mode, address string, options ...node.Option) *node.Node {
	m.t.Helper()
	n := m.Start(name, append(options, node.WithOwnership(mode))...)
	if address != "" {
		m.hold(n, protocol.MachinesBucket, address, machine(n.ID(), address))
	}
	return n
}

func (m mixed) hold(n *node.Node, bucket, key string, value any) *blockchain.Claim {
	m.t.Helper()
	claim, err := nodetest.Ledger(n).Hold(bucket, key, blockchain.Data(text(value)))
	if err != nil {
		m.t.Fatal(err)
	}
	return claim
}

// old starts a stand-in that announces an address, and connects it to the nodes.
func (m mixed) old(c standin.Config, address string, nodes ...*node.Node) *standin.Node {
	m.t.Helper()
	c.Network, c.Tick = m.Token, 300*time.Millisecond
	c.Host = append(c.Host, libp2p.ListenAddrStrings("/ip4/127.0.0.1/udp/0/quic-v1"))
	old, err := standin.Start(c)
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(func() { _ = old.Close() })
	if address != "" {
		old.Announce(protocol.MachinesBucket, address, machine(old.ID(), address))
	}
	m.connect(old, nodes...)
	return old
}

func (m mixed) connect(old *standin.Node, nodes ...*node.Node) {
	m.t.Helper()
	for _, n := range nodes {
		info, err := peer.AddrInfoFromString(n.ListenAddrs()[0])
		if err == nil {
			err = old.Host.Connect(m.t.Context(), *info)
		}
		if err != nil {
			m.t.Fatal(err)
		}
	}
}

func (m mixed) wait(what string, done func() bool) {
	m.t.Helper()
	nodetest.Wait(m.t, what, done)
}

// waitOwner waits until n routes an address to a peer.
func (m mixed) waitOwner(n *node.Node, address string, want peer.ID) {
	m.t.Helper()
	m.wait(n.Name()+" to know who has "+address, func() bool { return ownerAt(n, address) == want })
}

// waitSeen waits until a stand-in would route an address to n.
func (m mixed) waitSeen(old *standin.Node, address string, n *node.Node) {
	m.t.Helper()
	m.wait("the 0.35 peer to know "+n.Name(), func() bool { return old.PeerAt(protocol.MachinesBucket, address) == n.ID() && old.Live(n.ID()) })
}

// waitBlocks waits until n has taken in so many more blocks.
func (m mixed) waitBlocks(n *node.Node, more uint64) {
	m.t.Helper()
	want := n.Counters()["legacy_blocks_heard"] + more
	m.wait("more blocks", func() bool { return n.Counters()["legacy_blocks_heard"] >= want })
}

func ownerAt(n *node.Node, address string) peer.ID {
	r, _ := nodetest.Ledger(n).Lookup(protocol.MachinesBucket, address)
	return r.Owner
}

func valueAt(n *node.Node, bucket, key string) string {
	value, _ := nodetest.Ledger(n).GetKey(bucket, key)
	return string(value)
}

func machine(id peer.ID, address string) standin.Machine {
	return standin.Machine{PeerID: id.String(), Hostname: "host", Address: address}
}

func text(value any) string {
	encoded, _ := json.Marshal(value) // plain types
	return string(encoded)
}

func warns(n *node.Node, code, words string) bool {
	for _, w := range n.Warnings() {
		if w.Code == code && strings.Contains(w.Message, words) {
			return true
		}
	}
	return false
}

func inTheWay(n *node.Node) (ids []peer.ID) {
	for _, b := range node.PartsOf(n).Wire.Rollout().InTheWay {
		ids = append(ids, peer.ID(b.ID))
	}
	return ids
}

func isMember(n *node.Node, p peer.ID) bool {
	return slices.ContainsFunc(n.Members(), func(m node.Member) bool { return m.ID == p && m.Live })
}
