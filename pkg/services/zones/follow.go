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

// refresh brings the books up to date with the ledger, and publishes those that have changed.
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
			relisted = s.readCharters() || relisted
		}
		if s.drain(); s.isIdle() {
			s.endSubscription()
		}
	}
	period := zone.PeriodAt(time.Now())
	for _, b := range s.books {
		s.keepTally(b)
	}
	for _, b := range s.books {
		s.publish(b, period)
	}
	if relisted {
		catalog := make(map[zone.Key]*shelf, len(s.books))
		for _, b := range s.books {
			catalog[b.key] = b.shelf
		}
		s.catalog.Store(&catalog)
	}
}

// isIdle reports whether there is nothing of any zone to follow.
func (s *Service) isIdle() bool {
	return len(s.books)+len(s.archives.best) == 0 &&
		len(s.ledger.Bucket(protocol.ZonesBucket)) == 0 && len(s.ledger.Bucket(protocol.ZoneRecordsBucket)) == 0
}

func (s *Service) subscribe() {
	if s.changes == nil {
		s.changes, s.unsubscribe = s.ledger.Subscribe(protocol.ZonesBucket, protocol.ZoneRecordsBucket)
		for _, b := range s.books {
			b.stale = true
		}
		s.papers = newPapers()
		for _, r := range s.ledger.Bucket(protocol.ZoneRecordsBucket) {
			if key, err := protocol.ParseRecordSetKey(r.Key); err == nil {
				s.takePaper(key, r)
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
	for range cap(s.changes) + 1 {
		select {
		case r, open := <-s.changes:
			if !open { // we fell behind
				s.endSubscription()
				return
			}
			s.take(r)
		default:
			return
		}
	}
}

func (s *Service) take(r blockchain.Record) {
	key, _ := protocol.ParseRecordSetKey(r.Key) // the bucket's rules have checked it
	switch b := s.books[key.Zone]; {
	case r.Bucket == protocol.ZonesBucket || s.takePaper(key, r):
		s.reread = true
	case b == nil || b.barred[r.Owner]:
	case b.mayWrite(r.Owner) && b.bars(s.node.Trust().ZoneRights(), r.Owner):
		// The ledger is dropping what we have yet to archive.
		b.stale, s.reread = true, true
	case r.Deleted && s.archives.best[b.archiveKey(r.Owner)] != nil:
		b.stale, s.reread = true, true // the archive's entry counts again
	default:
		b.take(key, r)
	}
}

// readCharters opens, amends and closes books, and reports whether any came or went.
func (s *Service) readCharters() (relisted bool) {
	s.reread = false
	s.readClaims()
	// The ledger drops a member's entries after the rights have changed. So if those are missing above, this shows why.
	if rights := s.node.Trust().ZoneRights(); rights != s.rights {
		s.rights, s.upkeep.settled = rights, time.Now().Add(s.upkeep.patience)
	}
	s.archiveBarred()
	s.readArchives()

	before := s.books
	s.books, s.deleted = map[string]*book{}, map[string]*book{}
	for name, candidates := range s.candidates() {
		c, deletion := s.choose(candidates)
		if deletion != nil {
			s.deleted[name] = newBook(deletion)
			s.load(s.deleted[name], nil)
		}
		if c == nil {
			continue
		}
		if s.unlock(c); before[name] != nil && before[name].isSameZone(c) {
			s.books[name] = before[name]
			s.books[name].amend(c, s.rights)
		} else {
			s.books[name], relisted = newBook(c), true
		}
	}
	s.retire()
	s.memory.note(s.books, s.self)
	s.readOffers()
	s.upkeep.schedule()
	return relisted || len(before) != len(s.books)
}

// reload reads the record sets of the stale books afresh. It gives up if the rights have changed meanwhile.
func (s *Service) reload() (done bool) {
	var records []blockchain.Record
	for _, b := range s.books {
		if !b.stale {
			continue
		}
		if records == nil {
			records = append([]blockchain.Record{}, s.ledger.Bucket(protocol.ZoneRecordsBucket)...)
			if s.rights != s.node.Trust().ZoneRights() {
				return false
			}
		}
		s.load(b, records)
	}
	return true
}

// load fills a book from the archives of its writers, and then from the records of the ledger, which are in order.
func (s *Service) load(b *book, records []blockchain.Record) {
	b.clear()
	for _, writer := range b.everyWriter() {
		b.barred[writer] = b.bars(s.rights, writer)
		// A member that has its rights back may be off line, so its archive counts until its entries replace that.
		if a := s.archives.best[b.archiveKey(writer)]; a != nil {
			a.fill(b)
			if b.barred[writer] && s.isEndorsed(a) {
				b.counts[writer] += unseenWrites
			} else if writer == s.self && s.isEndorsed(a) {
				b.floor = b.counts[writer] + unseenWrites
			}
		}
	}
	prefix := b.name + ":"
	first, _ := slices.BinarySearchFunc(records, prefix, func(r blockchain.Record, key string) int { return strings.Compare(r.Key, key) })
	for i := first; i < len(records) && strings.HasPrefix(records[i].Key, prefix); i++ {
		if key, err := protocol.ParseRecordSetKey(records[i].Key); err == nil && !b.barred[records[i].Owner] {
			b.take(key, records[i])
		}
	}
}

// sketch returns the book that a zone would have under a charter that is not in the ledger.
func (s *Service) sketch(c *charter) *book {
	b := newBook(c)
	s.load(b, s.ledger.Bucket(protocol.ZoneRecordsBucket))
	return b
}

// publish makes a book's next edition, if anything has changed.
func (s *Service) publish(b *book, period uint32) {
	last := b.shelf.Load()
	if b.DNSKEY == nil {
		period = 0
	}
	renewed := last == nil || last.charter != b.charter || last.period != period
	if !renewed && len(b.dirty) == 0 && last.offeredTo == b.offer.heir() {
		return
	}
	b.settle()
	known := s.memory.Known[b.name]
	next := &edition{service: s, charter: b.charter, known: known.Since, period: period, frozen: b.barred[b.owner], offeredTo: b.offer.heir(), conflicts: b.listConflicts()}
	if renewed {
		next.signer = s.signer(b.charter, period)
	} else {
		next.signer = last.signer
	}

	known.progress, next.ahead = b.advance(known.progress)
	s.memory.put(b.name, known)
	next.serial = uint32(known.Sum) + period
	next.zone = b.builder.Snapshot(next.serial, next.signer)
	b.shelf.Store(next)
	if last != nil && len(next.conflicts) > len(last.conflicts) && b.mayWrite(s.self) {
		s.log.Warn("writers changed a zone's records without sight of each other; `edgevpn zone show` has what was set aside",
			zap.String("zone", b.name), zap.Int("conflicts", len(next.conflicts)))
	}
}
