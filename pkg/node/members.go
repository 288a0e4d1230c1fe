package node

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/protocol"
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
	id, err := peer.Decode(entry.Key)
	if err != nil || id == n.ID() || entry.Value.Unmarshal(&record) != nil {
		return "", record, false
	}
	record.Name = strings.ToValidUTF8(record.Name[:min(len(record.Name), MaxNameLength)], "")
	return id, record, true
}

// roster passes the ledger's view of the members on to Reach, and logs their comings and goings.
type roster struct {
	node    *Node
	members map[peer.ID]reach.Member
	parsed  map[string]parsedRecord // by key
	// present holds true for a member whose arrival has been logged, and false
	// for one that is only presumed live because we have just started.
	present map[peer.ID]bool
}

type parsedRecord struct {
	value  blockchain.Data
	id     peer.ID // empty if the entry is not another member's
	member reach.Member
}

func newRoster(n *Node) *roster {
	r := &roster{node: n, present: map[peer.ID]bool{}}
	r.read()
	for id, m := range r.members {
		if m.Live {
			r.present[id] = false
		}
	}
	return r
}

func (r *roster) follow(ctx context.Context) {
	entries, stopEntries := r.node.ledger.Watch(protocol.NodesBucket)
	defer stopEntries()
	links, stopLinks := r.node.reach.WatchLinks()
	defer stopLinks()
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
		case <-links:
			listed = false
		case <-ctx.Done():
			return
		}
	}
}

// read takes in the nodes bucket.
func (r *roster) read() {
	parsed, members := map[string]parsedRecord{}, map[peer.ID]reach.Member{}
	for _, entry := range r.node.ledger.Bucket(protocol.NodesBucket) {
		p := r.parsed[entry.Key]
		if p.value != entry.Value {
			id, record, _ := r.node.decode(entry)
			p = parsedRecord{entry.Value, id, reach.Member{
				Name: record.Name, Advert: reach.Advert{Addrs: reach.ParseAddrs(record.Addrs), Relay: record.Relay},
			}}
		}
		if parsed[entry.Key] = p; p.id != "" {
			p.member.Live = r.node.ledger.IsOwnerLive(p.id)
			members[p.id] = p.member
		}
	}
	r.parsed, r.members = parsed, members
	r.node.reach.SetMembers(members)
}

func (r *roster) log(connected []peer.ID) {
	line := func(message string, id peer.ID) {
		r.node.config.Logger.Info(message, zap.String("name", text.Plain(r.members[id].Name)), zap.Stringer("id", id))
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
