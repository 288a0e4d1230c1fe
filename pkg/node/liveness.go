package node

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// lastReportTimeout is how long a guest that stops waits for a member to take its record.
const lastReportTimeout = time.Second

// StateOf says whether a member runs, and when it was last heard: the zero time if not since this node started.
// It is for people to read. What a member holds depends on its lease alone.
func (n *Node) StateOf(id peer.ID) (state types.MemberState, lastHeard time.Time) {
	if id == n.ID() {
		return types.MemberLive, time.Time{}
	}
	lastHeard, overdue := n.ledger.LastHeard(id)
	_, linked := n.links.Link(id)
	switch {
	// One that is back may be unable to replace its record: its disk is full, or it runs EdgeVPN 0.35 now.
	case !linked && n.saidItStopped(id) && !n.wire().Carries(id):
		return types.MemberStopped, lastHeard
	case !linked && !n.ledger.IsOwnerLive(id):
		return types.MemberOffline, lastHeard
	case overdue:
		return types.MemberSilent, lastHeard
	}
	return types.MemberLive, lastHeard
}

func (n *Node) saidItStopped(id peer.ID) bool {
	var record protocol.Node
	value, found := n.ledger.GetKey(protocol.NodesBucket, id.String())
	return found && value.Unmarshal(&record) == nil && record.Stopped
}

// announceStop marks this node's record, once publish has ended. The replicator delivers it as it closes.
func (n *Node) announceStop() {
	var record protocol.Node
	value, found := n.ledger.GetKey(protocol.NodesBucket, n.ID().String())
	if !found || value.Unmarshal(&record) != nil || len(n.Connected()) == 0 {
		return
	}
	record.Stopped = true
	value, _ = blockchain.Marshal(record) // plain types always encode
	if err := n.ledger.Put(protocol.NodesBucket, n.ID().String(), value); err != nil {
		n.config.Logger.Debug("cannot tell the members that this node stops", zap.Error(err))
	} else if n.IsGuest() {
		n.sendLastReport()
	}
}

// sendLastReport hands a guest's entries to one of the members that it is linked with.
func (n *Node) sendLastReport() {
	ctx, cancel := context.WithTimeout(context.Background(), lastReportTimeout)
	defer cancel()
	for _, l := range n.links.Links() {
		if !l.Guest && n.reportTo(ctx, l.Peer) == nil {
			return
		}
	}
}

func (n *Node) reportTo(ctx context.Context, member peer.ID) error {
	s, err := n.links.OpenStream(ctx, member, protocol.ExtractProtocol)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = s.Reset() })
	return n.guard.ReportOnce(s, n.ledger)
}
