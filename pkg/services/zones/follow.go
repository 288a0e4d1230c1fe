package zones

import (
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

// Everything in this file needs the service's lock.

// refresh brings the zone states up to date with the ledger, and publishes those that have changed.
func (s *Service) refresh() {
	defer s.remember()
	s.drain()
	relisted := false
	if s.changes == nil || s.reread || s.rights != s.node.Trust().ZoneRights() {
		if s.changes == nil && !s.reread && s.isIdle() {
			return
		}
		s.subscribe()
		for loaded := false; !loaded; loaded = s.reload() {
			relisted = s.readDefinitions() || relisted
		}
		if s.drain(); s.isIdle() {
			s.endSubscription()
		}
	}
	period := zone.PeriodAt(time.Now())
	for _, z := range s.zoneStates {
		s.keepTally(z)
	}
	for _, z := range s.zoneStates {
		s.publish(z, period)
	}
	if relisted {
		catalog := make(map[zone.Key]*latest, len(s.zoneStates))
		for _, z := range s.zoneStates {
			catalog[z.key] = z.latest
		}
		s.catalog.Store(&catalog)
	}
}

// isIdle reports whether there is nothing of any zone to follow.
func (s *Service) isIdle() bool {
	return len(s.zoneStates)+len(s.archives.best) == 0 &&
		len(s.ledger.Bucket(protocol.ZonesBucket)) == 0 && len(s.ledger.Bucket(protocol.ZoneRecordsBucket)) == 0
}

func (s *Service) subscribe() {
	if s.changes == nil {
		s.changes, s.unsubscribe = s.ledger.Backlog(protocol.ZonesBucket, protocol.ZoneRecordsBucket)
		for _, z := range s.zoneStates {
			z.stale = true
		}
		s.metadata = newMetadata()
		for _, r := range s.ledger.Bucket(protocol.ZoneRecordsBucket) {
			if key, err := protocol.ParseRecordSetKey(r.Key); err == nil {
				s.takeMetadata(key, r)
			}
		}
	}
}

func (s *Service) endSubscription() {
	if s.changes != nil {
		s.unsubscribe()
		s.changes = nil
	}
}

// drain takes in the changes that are waiting.
func (s *Service) drain() {
	if s.changes == nil {
		return
	}
	records, complete := s.changes.Take()
	for _, r := range records {
		s.take(r)
	}
	if !complete { // we fell behind
		s.endSubscription()
	}
}

func (s *Service) take(r blockchain.Record) {
	key, _ := protocol.ParseRecordSetKey(r.Key) // the bucket's rules have checked it
	switch z := s.zoneStates[key.Zone]; {
	case r.Bucket == protocol.ZonesBucket || s.takeMetadata(key, r):
		s.reread = true
	case z == nil || z.barred[r.Owner]:
	case z.mayWrite(r.Owner) && z.bars(s.node.Trust().ZoneRights(), r.Owner):
		// The ledger is dropping what we have yet to archive.
		z.stale, s.reread = true, true
	case r.Deleted && s.archives.best[z.archiveKey(r.Owner)] != nil:
		z.stale, s.reread = true, true // the archive's entry counts again
	default:
		z.take(key, r)
	}
}

// readDefinitions opens, amends and closes zone states, and reports whether any came or went.
func (s *Service) readDefinitions() (relisted bool) {
	s.reread = false
	s.readClaims()
	// The ledger drops a member's entries after the rights have changed. So if those are missing above, this shows why.
	rights := s.node.Trust().ZoneRights()
	if rights.LeavesOut(s.rights) {
		s.upkeep.settled = time.Now().Add(s.upkeep.patience)
	}
	s.rights = rights
	s.archiveBarred()
	s.readArchives()

	before := s.zoneStates
	s.zoneStates, s.deleted = map[string]*zoneState{}, map[string]*zoneState{}
	for name, candidates := range s.candidates() {
		c, deletion := s.choose(candidates)
		if deletion != nil {
			s.deleted[name] = newZoneState(deletion)
			s.load(s.deleted[name], nil)
		}
		if c == nil {
			continue
		}
		if s.unlock(c); before[name] != nil && before[name].isSameZone(c) {
			s.zoneStates[name] = before[name]
			s.zoneStates[name].amend(c, s.rights)
		} else {
			s.zoneStates[name], relisted = newZoneState(c), true
		}
	}
	s.retire()
	s.memory.note(s.zoneStates, s.self)
	s.readOffers()
	s.upkeep.schedule()
	return relisted || len(before) != len(s.zoneStates)
}

// reload reads the record sets of the stale zone states afresh. It gives up if the rights have changed meanwhile.
func (s *Service) reload() (done bool) {
	var records []blockchain.Record
	for _, z := range s.zoneStates {
		if !z.stale {
			continue
		}
		if records == nil {
			records = append([]blockchain.Record{}, s.ledger.Bucket(protocol.ZoneRecordsBucket)...)
			if s.rights != s.node.Trust().ZoneRights() {
				return false
			}
		}
		s.load(z, records)
	}
	return true
}

// load fills a zone state from the archives of its writers, and then from the records of the ledger, which are in order.
func (s *Service) load(z *zoneState, records []blockchain.Record) {
	z.clear()
	for _, writer := range z.everyWriter() {
		z.barred[writer] = z.bars(s.rights, writer)
		// A member that has its rights back may be off line, so its archive counts until its entries replace that.
		if a := s.archives.best[z.archiveKey(writer)]; a != nil {
			a.fill(z)
			if z.barred[writer] && s.isEndorsed(a) {
				z.counts[writer] += unseenWrites
			} else if writer == s.self && s.isEndorsed(a) {
				z.floor = z.counts[writer] + unseenWrites
			}
		}
	}
	prefix := z.name + ":"
	first, _ := slices.BinarySearchFunc(records, prefix, func(r blockchain.Record, key string) int { return strings.Compare(r.Key, key) })
	for i := first; i < len(records) && strings.HasPrefix(records[i].Key, prefix); i++ {
		if key, err := protocol.ParseRecordSetKey(records[i].Key); err == nil && !z.barred[records[i].Owner] {
			z.take(key, records[i])
		}
	}
}

// sketch returns the zone state that a zone would have under a definition that is not in the ledger.
func (s *Service) sketch(d *definition) *zoneState {
	z := newZoneState(d)
	s.load(z, s.ledger.Bucket(protocol.ZoneRecordsBucket))
	return z
}

// publish makes a zone state's next snapshot, if anything has changed.
func (s *Service) publish(z *zoneState, period uint32) {
	last := z.latest.Load()
	if z.DNSKEY == nil {
		period = 0
	}
	renewed := last == nil || last.definition != z.definition || last.period != period
	if !renewed && len(z.dirty) == 0 && last.offeredTo == z.offer.heir() {
		return
	}
	z.settle()
	known := s.memory.Known[z.name]
	next := &snapshot{service: s, definition: z.definition, known: known.Since, period: period, frozen: z.barred[z.owner], offeredTo: z.offer.heir(), conflicts: z.listConflicts()}
	next.invalid = z.listInvalid()
	if renewed {
		next.signer = s.signer(z.definition, period)
	} else {
		next.signer = last.signer
	}

	known.progress, next.ahead = z.advance(known.progress)
	s.memory.put(z.name, known)
	next.serial = uint32(known.Sum) + period
	next.zone = z.builder.Snapshot(next.serial, next.signer)
	z.latest.Store(next)
	if last != nil && len(next.conflicts) > len(last.conflicts) && z.mayWrite(s.self) {
		s.log.Warn("writers changed a zone's records without sight of each other; `edgevpn zone show` has what was set aside",
			zap.String("zone", z.name), zap.Int("conflicts", len(next.conflicts)))
	}
}
