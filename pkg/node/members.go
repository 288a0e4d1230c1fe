package node

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
)

// Member is another node of the network.
type Member struct {
	ID        peer.ID
	Name      string // as it gave it; empty until its record has arrived
	Live      bool   // it has shown a sign of life within its lease
	Connected bool   // there is a link to it now
	VPN       bool   // it runs a tunnel
	Relay     bool   // it is willing to relay, and believes itself reachable
}

// Members returns the other nodes that the ledger lists or that are connected, by ID.
func (n *Node) Members() []Member {
	members := map[peer.ID]Member{}
	for _, entry := range n.ledger.Bucket(protocol.NodesBucket) {
		if id, record, ok := n.decode(entry); ok {
			members[id] = Member{ID: id, Name: record.Name, VPN: record.VPN, Relay: record.Relay, Live: n.ledger.IsOwnerLive(id)}
		}
	}
	for _, id := range n.Connected() {
		m := members[id]
		m.ID, m.Live, m.Connected = id, true, true
		members[id] = m
	}
	for _, p := range n.wire().Peers() {
		id := peer.ID(p.ID)
		members[id] = Member{ID: id, Name: p.Name, Live: n.ledger.IsOwnerLive(id), Connected: p.Connected}
	}
	return slices.SortedFunc(maps.Values(members), func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
}

// decode reads another member's entry in the nodes bucket.
func (n *Node) decode(entry blockchain.Record) (id peer.ID, record protocol.Node, ok bool) {
	id, err := protocol.ParseID(entry.Key)
	if err != nil || id == n.ID() || entry.Value.Unmarshal(&record) != nil {
		return "", record, false
	}
	record.Name = cutName(record.Name)
	return id, record, true
}

func cutName(name string) string {
	return trust.ShownName(strings.ToValidUTF8(name[:min(len(name), MaxNameLength)], ""))
}

// memberList passes the ledger's view of the members on to Reach, and logs their comings and goings.
type memberList struct {
	node    *Node
	members map[peer.ID]reach.Member
	records blockchain.Decoder[memberRecord]
	// present holds true for a member whose arrival has been logged, and false
	// for one that is only presumed live because we have just started.
	present map[peer.ID]bool
}

// memberRecord is a value of the nodes bucket, with its addresses parsed.
type memberRecord reach.Member

func (m *memberRecord) UnmarshalJSON(value []byte) error {
	var record protocol.Node
	err := json.Unmarshal(value, &record)
	*m = memberRecord{Name: cutName(record.Name), Advert: reach.Advert{Addrs: reach.ParseAddrs(record.Addrs), Relay: record.Relay}}
	return err
}

func newMemberList(n *Node) *memberList {
	r := &memberList{node: n, present: map[peer.ID]bool{}}
	r.read()
	for id, m := range r.members {
		if m.Live {
			r.present[id] = false
		}
	}
	return r
}

func (r *memberList) follow(ctx context.Context) {
	entries, stopEntries := r.node.ledger.Watch(protocol.NodesBucket)
	defer stopEntries()
	links, stopLinks := r.node.reach.WatchLinks()
	defer stopLinks()
	decided, stopDecided := r.node.guard.Watch()
	defer stopDecided()
	var connected []peer.ID
	for listed := true; ; {
		if listed {
			r.read()
		}
		if now := r.node.Connected(); listed || !slices.Equal(now, connected) {
			connected = now
			r.node.replicator.Load().Wake()
			r.log(connected)
		}
		select {
		case <-entries:
			listed = true
		case <-decided:
			listed = r.node.guard.HasGuests()
		case <-links:
			listed = false
		case <-ctx.Done():
			return
		}
	}
}

// read takes in the nodes bucket.
func (r *memberList) read() {
	r.members = map[peer.ID]reach.Member{}
	for entry, record := range r.records.All(r.node.ledger.Bucket(protocol.NodesBucket)) {
		if id, err := protocol.ParseID(entry.Key); err == nil && id != r.node.ID() && record != nil && r.node.guard.Acquainted(r.node.ID(), id) {
			r.members[id] = reach.Member{Name: record.Name, Advert: record.Advert, Live: r.node.ledger.IsOwnerLive(id)}
		}
	}
	r.node.lastNames.note(r.members)
	r.node.reach.SetMembers(r.members)
}

func (r *memberList) log(connected []peer.ID) {
	line := func(message string, id peer.ID) {
		r.node.config.Logger.Info(message, zap.Stringer("id", id))
	}
	for id, m := range r.members {
		if logged, known := r.present[id]; m.Live && !logged && (!known || slices.Contains(connected, id)) {
			r.present[id] = true
			line("peer joined", id)
		}
	}
	for id, logged := range r.present {
		if !r.members[id].Live {
			if delete(r.present, id); logged {
				line("peer left", id)
			}
		}
	}
}
