package zones

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	memoryFile    = "zones.json"
	memoryVersion = 1
)

// memory is what a node knows about zones that the ledger cannot tell it.
type memory struct {
	dir *state.Dir
	// Known says when this node first saw each zone.
	Known map[string]sighting `json:"known"`
	// Own has this node's charters. The ledger forgets one that a policy
	// forbids, and a slip in a policy must not cost a zone its keys.
	Own map[string]blockchain.Data `json:"own"`
}

type sighting struct {
	Owner peer.ID `json:"owner"`
	Since int64   `json:"since"` // Unix milliseconds
}

func loadMemory(dir *state.Dir, log *zap.Logger) (memory, error) {
	m, _, err := state.Load[memory](dir, memoryFile, memoryVersion)
	if errors.Is(err, state.ErrDamaged) {
		log.Warn("the list of zones is damaged, and is made afresh from the ledger", zap.Error(err))
		err = nil
	}
	m.dir = dir
	return m, err
}

// note stores what has changed about the books.
func (m *memory) note(books map[string]*book, self peer.ID) error {
	known, own := map[string]sighting{}, map[string]blockchain.Data{}
	maps.Copy(own, m.Own)
	for name, b := range books {
		if known[name] = m.Known[name]; known[name].Owner != b.owner {
			known[name] = sighting{b.owner, time.Now().UnixMilli()}
		}
		if delete(own, name); b.owner == self {
			own[name] = b.text
		}
	}
	if maps.Equal(known, m.Known) && maps.Equal(own, m.Own) {
		return nil
	}
	m.Known, m.Own = known, own
	return m.save()
}

func (m *memory) save() error { return state.Save(m.dir, memoryFile, memoryVersion, m) }

// restore claims again those of our zones that the ledger has forgotten and the policy allows.
func (s *Service) restore() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, text := range s.memory.Own {
		settled := slices.ContainsFunc(s.ledger.Why(protocol.ZonesBucket, name).Records, func(r blockchain.Explained) bool {
			return r.Owner == s.self || !r.Deleted
		})
		if settled || !s.node.Trust().MayOwnZone(s.self, name) {
			continue
		}
		if err := s.ledger.Put(protocol.ZonesBucket, name, text); err != nil {
			s.log.Warn("cannot claim a zone again", zap.String("zone", name), zap.Error(err))
		}
	}
}
