package compat035_test

import (
	"slices"
	"strings"
	"testing"

	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"

	"github.com/mudler/edgevpn/internal/standin"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/services"
)

// oldProtocols returns those that a node serves only for the sake of 0.35 peers.
func oldProtocols(n *node.Node) []libp2pprotocol.ID {
	return slices.DeleteFunc(n.Host().Mux().Protocols(), func(id libp2pprotocol.ID) bool {
		return !slices.ContainsFunc([]string{"sub/", "/locate/", "/dcutr"}, func(part string) bool { return strings.Contains(string(id), part) }) &&
			!strings.HasSuffix(string(id), "/0.1")
	})
}

func TestWithoutThePlugInNothingOfTheWireRuns(t *testing.T) {
	m := newMixed(t)
	with := m.native("with", blockchain.Observe, "10.1.0.1")
	without := must(node.Open(node.WithNetwork(m.Token), node.WithOwnership(blockchain.Observe),
		node.ListenAddresses("/ip4/127.0.0.1/udp/0/quic-v1"), nodetest.Bootstrap(with)))(t)
	t.Cleanup(func() { _ = without.Close() })
	must(0, without.Start(t.Context()))(t)
	must(services.Of(without))(t)
	if on, off := oldProtocols(with), oldProtocols(without); len(on) < 7 || len(off) > 0 {
		t.Errorf("with the plug-in a node serves %v, and without it %v", on, off)
	}

	// The ledger lists the 0.35 peer, so a node with the plug-in seeks it. This
	// one starts later, and so has had less time.
	old := m.old(standin.Config{Mode: "enforce"}, "10.1.0.2", with)
	m.waitOwner(without, "10.1.0.2", old.ID())
	seeker := m.native("seeker", blockchain.Observe, "")
	m.wait("the 0.35 peer to be dialled", func() bool { return node.PartsOf(seeker).Wire.Carries(old.ID()) })
	if len(old.Host.Network().ConnsToPeer(without.ID())) > 0 {
		t.Error("the node dialled the 0.35 peer")
	}

	m.connect(old, without)
	old.BeUser()
	m.waitBlocks(with, 3)
	for _, id := range oldProtocols(with) {
		if _, err := old.Host.NewStream(t.Context(), without.ID(), id); err == nil {
			t.Errorf("the node answers or announces %s", id)
		}
	}
	if isMember(without, old.ID()) || without.Counters()["legacy_blocks_heard"] > 0 {
		t.Errorf("members %v, counters %v", without.Members(), without.Counters())
	}
}
