package zones

import (
	"strings"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// Delete removes a zone of this node's, with its records and keys.
func (s *Service) Delete(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.owned(name)
	if err != nil {
		return err
	}
	return s.withdraw(b.definition)
}

// DeleteAsAdmin prepares the deletion of any zone. That counts once an admin has endorsed the hash that it returns.
func (s *Service) DeleteAsAdmin(name string) (roster.ID, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.open(name)
	if err != nil {
		return roster.ID{}, err
	} else if b.owner == s.self && !b.barred[s.self] {
		return roster.ID{}, fail(ErrInvalid, "this node owns %s, and needs no admin to delete it", b.name)
	}
	handover, err := s.adminsHandover(b, s.self)
	if err != nil {
		return roster.ID{}, err
	}
	return s.hashHandover(handover), s.withdraw(&definition{name: b.name, Zone: protocol.Zone{ID: b.ID, Handovers: []protocol.ZoneHandover{handover}}})
}

func (s *Service) withdraw(d *definition) (err error) {
	if d.Handovers != nil {
		err = s.putDefinition(d.name, protocol.Zone{Format: protocol.ZoneFormat, ID: d.ID, Handovers: d.Handovers, Deleted: true})
	} else {
		err = s.release(d.name)
	}
	if err != nil {
		return err
	}
	s.refresh()
	return s.memory.save()
}

// release gives up this node's entry in the zones bucket.
func (s *Service) release(name string) error {
	err := s.ledger.Release(protocol.ZonesBucket, name)
	if err == nil {
		delete(s.memory.Own, name)
	}
	return err
}

// isDeleted reports whether a zone that this node has known is gone for good.
// One that is only out of sight, behind a rival or a policy, may return.
func (s *Service) isDeleted(name string, known sighting) bool {
	z, gone := s.zoneStates[name], s.deleted[name]
	switch {
	case z != nil && known.is(z.definition):
		return false
	case gone != nil && (gone.ID == known.ID || gone.firstID() == known.ID):
		return gone.turn() == 0 || gone.owner == s.self // what rests on an admin's word can be undone
	case z != nil && z.Handovers != nil && (z.firstID() == known.ID || z.lastHandover() == known.Handover):
		return z.turn() == 0 || z.owner == s.self // its last owner has made it anew
	case known.Handover != "":
		return false
	}
	return s.rights.MayOwn(known.Owner, name) && s.isWithdrawn(name, known.Owner, known.ID)
}

// retire deletes what this node has written, in whatever role, in the zones that their owners have deleted.
func (s *Service) retire() {
	deleted := map[string]string{} // their IDs, by name
	for name, known := range s.memory.Known {
		if s.isDeleted(name, known) {
			deleted[name] = known.ID
		}
	}
	if len(deleted) == 0 {
		return
	}
	var changes []blockchain.Change
	for _, r := range s.ledger.Bucket(protocol.ZoneRecordsBucket) {
		name, _, _ := strings.Cut(r.Key, ":")
		if id, gone := deleted[name]; gone && r.Owner == s.self && belongsTo(r.Value, id) {
			changes = append(changes, blockchain.Change{Bucket: r.Bucket, Key: r.Key, Delete: true})
		}
	}
	if _, err := s.store(changes); err != nil {
		s.log.Warn("cannot remove the records of a deleted zone", zap.Error(err))
		return
	}
	for name, id := range deleted {
		s.memory.forget(name)
		s.archives.forget(name, id)
	}
}

// belongsTo reports whether a value of the zonerecords bucket goes with the zone of that ID.
// The definition that records the deletion stays.
func belongsTo(value blockchain.Data, id string) bool {
	var v struct {
		Zone, ID string
		Deleted  bool
	}
	return value.Unmarshal(&v) != nil || v.Zone == id || v.ID == id && !v.Deleted
}
