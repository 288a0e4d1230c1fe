package api

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/types"
)

// The routes here list what the network holds, in the forms of EdgeVPN 0.35.

// Machine is an overlay address, with the state of its owner.
type Machine struct {
	protocol.Machine
	Connected bool // there is a connection to it
	OnChain   bool // it is another member, and live
	Online    bool // it is live
}

// Presence says whether a peer is live.
type Presence struct {
	ID     peer.ID
	Online bool
}

func (s *Server) summary() types.Summary {
	return types.Summary{
		Files:        len(s.ledger.Live(protocol.FilesBucket)),
		Machines:     len(s.ledger.Bucket(protocol.MachinesBucket)),
		Users:        len(s.ledger.Live(protocol.UsersBucket)),
		Services:     len(s.ledger.Live(protocol.ServicesBucket)),
		BlockChain:   s.ledger.Index(),
		OnChainNodes: len(s.connected()),
		Peers:        len(s.node.Host().Peerstore().Peers()),
		NodeID:       s.node.ID().String(),
	}
}

// connected includes the peers on another wire.
func (s *Server) connected() (ids []peer.ID) {
	for _, member := range s.node.Members() {
		if member.Connected {
			ids = append(ids, member.ID)
		}
	}
	return ids
}

func (s *Server) machines() []Machine {
	connected := s.connected()
	machines := []Machine{}
	for _, record := range s.ledger.Bucket(protocol.MachinesBucket) {
		m := Machine{Connected: slices.Contains(connected, record.Owner), Online: s.ledger.IsOwnerLive(record.Owner)}
		m.OnChain = m.Online && record.Owner != s.node.ID()
		if record.Value.Unmarshal(&m.Machine) == nil {
			machines = append(machines, m)
		}
	}
	return machines
}

func presence(ids []peer.ID, online bool) []Presence {
	list := make([]Presence, len(ids))
	for i, id := range ids {
		list[i] = Presence{ID: id, Online: online}
	}
	return list
}

// listValues answers with the values that live owners have in a bucket.
func listValues[T any](ledger *blockchain.Ledger, bucket string) handler {
	return answer(func() []T {
		values := []T{}
		for _, record := range ledger.Live(bucket) {
			var value T
			if record.Value.Unmarshal(&value) == nil {
				values = append(values, value)
			}
		}
		return values
	})
}
