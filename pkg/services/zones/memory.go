package zones

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	memoryFile    = "zones.json"
	memoryVersion = 1
	// saveInterval is how often at most the file is rewritten for the serials alone, and saveRetry how soon after a failure.
	saveInterval = 5 * time.Second
	saveRetry    = time.Minute
)

// memory is what a node knows about zones that the ledger cannot tell it.
type memory struct {
	dir     *state.Dir
	changed bool      // since it was saved
	due     time.Time // when a change is to be saved; zero for at once
	// Known has the zones that this node has seen, until they are deleted or another takes their name.
	Known map[string]sighting `json:"known"`
	// Own has this node's definitions. The ledger forgets one that a policy
	// forbids, and a slip in a policy must not cost a zone its keys.
	Own map[string]blockchain.Data `json:"own"`
}

type sighting struct {
	Owner peer.ID `json:"owner"`
	ID    string  `json:"id"`
	Since int64   `json:"since"` // Unix milliseconds
	// Handover is the hash of the one that made Owner the owner, if one did.
	Handover string `json:"handover,omitempty"`
	progress
}

func (s sighting) is(d *definition) bool {
	return s.ID == d.ID && (s.Owner == d.owner || s.Handover != "" || d.Handovers != nil)
}

func loadMemory(dir *state.Dir, log *zap.Logger) (memory, error) {
	m, _, err := state.Load[memory](dir, memoryFile, memoryVersion)
	if errors.Is(err, state.ErrDamaged) {
		log.Warn("the list of zones is damaged, and is made afresh from the ledger", zap.Error(err))
		err = nil
	}
	if m.dir = dir; m.Known == nil || m.Own == nil {
		m.Known, m.Own = map[string]sighting{}, map[string]blockchain.Data{}
	}
	return m, err
}

// note takes in what has changed about the definitions.
func (m *memory) note(zoneStates map[string]*zoneState, self peer.ID) {
	for name, b := range zoneStates {
		known := m.Known[name]
		if !known.is(b.definition) {
			known = sighting{ID: b.ID, Since: time.Now().UnixMilli()}
		}
		if known.Owner != b.owner || known.Handover != b.lastHandover() {
			known.Owner, known.Handover = b.owner, b.lastHandover()
			m.Known[name] = known
			m.hurry()
		}
		if b.Handovers != nil {
			continue // the first owner's definition counts again if the handover is undone
		}
		own := m.Own[name]
		if delete(m.Own, name); b.owner == self {
			m.Own[name] = b.text
		}
		if m.Own[name] != own {
			m.hurry()
		}
	}
}

// hurry marks a change that is to be saved at once.
func (m *memory) hurry() { m.changed, m.due = true, time.Time{} }

// put takes a sighting's progress, which can wait to be saved.
func (m *memory) put(name string, s sighting) {
	m.changed = m.changed || !reflect.DeepEqual(m.Known[name], s)
	m.Known[name] = s
}

func (m *memory) forget(name string) {
	delete(m.Known, name)
	delete(m.Own, name)
	m.hurry()
}

func (m *memory) forgetParts() {
	for name, known := range m.Known {
		known.Parts = nil
		m.put(name, known)
	}
}

func (m *memory) save() error {
	err := state.Save(m.dir, memoryFile, memoryVersion, m)
	if m.changed, m.due = err != nil, time.Now().Add(saveInterval); m.changed {
		m.due = time.Now().Add(saveRetry)
	}
	return err
}

// remember saves the memory and the archives, if they have changed and that is due.
func (s *Service) remember() {
	if !s.memory.changed && !s.archives.changed || time.Now().Before(s.memory.due) {
		return
	}
	if err := errors.Join(s.archives.save(), s.memory.save()); err != nil {
		s.memory.due = time.Now().Add(saveRetry)
		s.log.Warn("cannot store the list of zones", zap.Error(err))
	}
}

// restore claims again those of our zones that the ledger has forgotten and the policy allows.
func (s *Service) restore() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, text := range s.memory.Own {
		settled := slices.ContainsFunc(s.ledger.Why(protocol.ZonesBucket, name).Records, func(r types.Explained) bool {
			return r.Owner == types.PeerID(s.self) || !r.Deleted
		})
		if settled || !s.node.Trust().ZoneRights().MayOwn(s.self, name) {
			continue
		}
		if err := s.ledger.Put(protocol.ZonesBucket, name, text); err != nil {
			s.log.Warn("cannot claim a zone again", zap.String("zone", name), zap.Error(err))
		}
	}
}
