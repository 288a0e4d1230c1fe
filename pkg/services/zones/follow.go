package zones

import (
	"maps"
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
	if s.changes == nil || s.reread {
		if !s.reread && len(s.books) == 0 && len(s.ledger.Bucket(protocol.ZonesBucket)) == 0 {
			return
		}
		s.subscribe()
		relisted = s.readCharters()
		s.reload()
		s.drain()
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
	if len(s.books) == 0 {
		s.endSubscription()
	}
}

func (s *Service) subscribe() {
	if s.changes == nil {
		s.changes, s.unsubscribe = s.ledger.Subscribe(protocol.ZonesBucket, protocol.ZoneRecordsBucket)
		for _, b := range s.books {
			b.stale = true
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
	if r.Bucket == protocol.ZonesBucket {
		s.reread = true
	} else if key, err := protocol.ParseRecordSetKey(r.Key); err == nil && s.books[key.Zone] != nil {
		s.books[key.Zone].take(key, r)
	}
}

// readCharters opens, amends and closes books, and reports whether any came or went.
func (s *Service) readCharters() (relisted bool) {
	s.reread = false
	gone := maps.Clone(s.books)
	var added []*book
	for _, r := range s.ledger.Bucket(protocol.ZonesBucket) {
		b := s.books[r.Key]
		if b != nil && b.owner == r.Owner && b.text == r.Value {
			delete(gone, r.Key)
			continue
		}
		c := &charter{name: r.Key, owner: r.Owner, text: r.Value}
		if r.Value.Unmarshal(&c.Zone) != nil || c.Format != protocol.ZoneFormat {
			continue
		}
		c.key, _ = zone.KeyOf(c.Origin()) // the bucket's rules have checked it
		s.unlock(c)
		if b != nil && b.owner == c.owner && b.ID == c.ID {
			delete(gone, r.Key)
			b.amend(c)
		} else {
			added = append(added, newBook(c))
		}
	}
	for name := range gone {
		delete(s.books, name)
	}
	for _, b := range added {
		s.books[b.name] = b
	}
	s.retire()
	s.memory.note(s.books, s.self)
	return len(gone)+len(added) > 0
}

// reload reads the record sets of the stale books afresh.
func (s *Service) reload() {
	var records []blockchain.Record
	for _, b := range s.books {
		if !b.stale {
			continue
		}
		if records == nil {
			records = append([]blockchain.Record{}, s.ledger.Bucket(protocol.ZoneRecordsBucket)...)
		}
		b.clear()
		prefix := b.name + ":"
		first, _ := slices.BinarySearchFunc(records, prefix, func(r blockchain.Record, key string) int { return strings.Compare(r.Key, key) })
		for i := first; i < len(records) && strings.HasPrefix(records[i].Key, prefix); i++ {
			s.take(records[i])
		}
	}
}

// retire deletes what this node has written, in whatever role, in the zones that their owners have deleted.
// A zone that is only out of sight, behind a rival or a policy, may return.
func (s *Service) retire() {
	deleted := map[string]string{} // their IDs, by name
	for name, known := range s.memory.Known {
		if b := s.books[name]; b != nil && known.is(b.charter) {
			continue
		}
		if slices.ContainsFunc(s.ledger.Why(protocol.ZonesBucket, name).Records, func(r blockchain.Explained) bool {
			var now protocol.Zone
			return r.Owner == known.Owner && (r.Deleted || r.Value.Unmarshal(&now) == nil && now.ID != known.ID)
		}) {
			deleted[name] = known.ID
		}
	}
	if len(deleted) == 0 {
		return
	}
	var changes []blockchain.Change
	for _, r := range s.ledger.Bucket(protocol.ZoneRecordsBucket) {
		var set protocol.RecordSet
		name, _, _ := strings.Cut(r.Key, ":")
		if id, gone := deleted[name]; gone && r.Owner == s.self && (r.Value.Unmarshal(&set) != nil || set.Zone == id) {
			changes = append(changes, blockchain.Change{Bucket: r.Bucket, Key: r.Key, Delete: true})
		}
	}
	if _, err := s.store(changes); err != nil {
		s.log.Warn("cannot remove the records of a deleted zone", zap.Error(err))
		return
	}
	for name := range deleted {
		s.memory.forget(name)
	}
}

// publish makes a book's next edition, if anything has changed.
func (s *Service) publish(b *book, period uint32) {
	last := b.shelf.Load()
	if b.DNSKEY == nil {
		period = 0
	}
	renewed := last == nil || last.charter != b.charter || last.period != period
	if !renewed && len(b.dirty) == 0 {
		return
	}
	b.settle()
	known := s.memory.Known[b.name]
	next := &edition{service: s, charter: b.charter, known: known.Since, period: period, conflicts: b.listConflicts()}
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
