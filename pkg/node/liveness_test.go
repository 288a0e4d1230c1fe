package node_test

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func waitState(t *testing.T, n *node.Node, id peer.ID, want types.MemberState) {
	t.Helper()
	nodetest.Wait(t, "the state "+string(want), func() bool {
		state, lastHeard := n.StateOf(id)
		return state == want && !lastHeard.IsZero()
	})
}

func TestAStopShowsAtOnceAndKeepsTheLease(t *testing.T) {
	w, root := nodetest.NewNetwork(t), t.TempDir()
	hub := w.Start("hub")
	first := w.Start("a", w.State(root))
	nodetest.WaitMember(t, hub, first.ID())
	waitState(t, hub, first.ID(), types.MemberLive)

	w.Stop(first)
	waitState(t, hub, first.ID(), types.MemberStopped)
	if !nodetest.Ledger(hub).IsOwnerLive(first.ID()) {
		t.Error("the stop has ended the lease")
	}
	// One that never had a link to it learns the same.
	waitState(t, w.Start("late"), first.ID(), types.MemberStopped)

	w.Start("a", w.State(root))
	nodetest.Wait(t, "a record without the mark", func() bool {
		var record protocol.Node
		value, _ := nodetest.Ledger(hub).GetKey(protocol.NodesBucket, first.ID().String())
		return value.Unmarshal(&record) == nil && !record.Stopped
	})
	waitState(t, hub, first.ID(), types.MemberLive)
}
