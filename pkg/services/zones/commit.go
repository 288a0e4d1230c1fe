package zones

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

var errNoRoom = errors.New("this node's share of the ledger is nearly used up")

// encode returns the same data for the same records, whatever their order.
func encode(records []dns.RR) (set protocol.RecordSet) {
	for _, rr := range records {
		data, _ := zone.Pack(zone.WithSerial(rr, 0)) // zone.Unpack has done that before
		set.TTL, set.Data = setTTL(records), append(set.Data, data)
	}
	slices.SortFunc(set.Data, bytes.Compare)
	return set
}

// write is a set that is about to change.
type write struct {
	setName
	next, previous protocol.RecordSet
}

// plan lists the staged sets that need writing. Writing a set that is in conflict ends that, even if nothing changes.
func (e *edit) plan() (writes []write) {
	e.dropLosers()
	var soa *write
	for _, set := range slices.SortedFunc(maps.Keys(e.staged), func(a, b setName) int {
		return cmp.Or(strings.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind))
	}) {
		w := write{setName: set, next: encode(e.staged[set])}
		w.next.Count = 1
		heads := e.zoneState.heads(set.name, set.kind)
		needed := e.always || len(heads) == 0 && w.next.Data != nil || slices.ContainsFunc(heads, func(d draft) bool { return !d.sameRecords(w.next) })
		if len(heads) > 0 && !e.isSetAside(set.name, set.kind) { // written again, it would be the later one
			w.previous = protocol.RecordSet{TTL: heads[0].TTL, Data: heads[0].Data}
		}
		if set.kind == dns.TypeSOA {
			if soa = &w; !needed {
				soa.next.Count = 0
			}
		} else if needed {
			writes = append(writes, w)
		}
	}
	if soa == nil {
		return writes
	}
	// The SOA goes last, so that a new zone is not served in part. It carries any jump of the serial.
	if reached := e.zoneState.latest.Load().serial + uint32(len(writes)) + uint32(soa.next.Count); e.serial != nil && zone.Later(*e.serial, reached) {
		soa.next.Count += uint64(*e.serial - reached)
	}
	if soa.next.Count > 0 {
		writes = append(writes, *soa)
	}
	return writes
}

// commit writes an edit, which that uses up, and publishes it, and returns how many sets that changed.
// If a later transaction fails, the earlier ones are undone.
func (s *Service) commit(e *edit) (changed int, err error) {
	writes := e.plan()
	e.staged, e.kinds, e.served = nil, nil, nil // or every collection during a large import would visit them
	changes := s.changesFor(e.zoneState, writes)
	// Undoing does not give entries back, so a change that ran into the limit would leave this node none.
	if len(changes) > MaxAtomic {
		writes, changes = inStoreOrder(e.zoneState, writes, changes)
		if fitting := s.ledger.Fitting(s.spare, changes); fitting < len(changes) {
			return 0, fail(ErrInvalid, "%w, and has room for %d of these %d record sets: write them on another member", errNoRoom, fitting, len(changes))
		}
	}
	defer s.refresh()
	if changed, err = s.store(changes); err == nil {
		return changed, nil
	}
	for i := range writes[:changed] {
		writes[i].next = writes[i].previous
		writes[i].next.Count = 1
	}
	if undone, undoErr := s.store(s.changesFor(e.zoneState, writes[:changed])); undoErr != nil {
		err = fmt.Errorf("%w; %d record sets were written and could not be put back", err, changed-undone)
	}
	return 0, err
}

// inStoreOrder sorts the sets of new names as the ledger's file has them, so that a transaction writes few of
// its pages. They follow the other sets, where one that replaces another has to stay beside it, and the SOA stays last.
func inStoreOrder(z *zoneState, writes []write, changes []blockchain.Change) ([]write, []blockchain.Change) {
	type place struct {
		hash  uint64 // the start of it
		index int
	}
	places := make([]place, len(writes))
	for i, w := range writes {
		if places[i].index = i; w.kind == dns.TypeSOA {
			places[i].hash = math.MaxUint64
		} else if z.drafts[w.name] == nil {
			hash := entry.Name{Bucket: changes[i].Bucket, Key: changes[i].Key}.Hash()
			places[i].hash = binary.BigEndian.Uint64(hash[:])
		}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(cmp.Compare(a.hash, b.hash), a.index-b.index) })
	sortedWrites, sortedChanges := make([]write, len(writes)), make([]blockchain.Change, len(writes))
	for i, p := range places {
		sortedWrites[i], sortedChanges[i] = writes[p.index], changes[p.index]
	}
	return sortedWrites, sortedChanges
}

func (s *Service) changesFor(z *zoneState, writes []write) []blockchain.Change {
	changes := make([]blockchain.Change, len(writes))
	for i, w := range writes {
		value, _ := blockchain.Marshal(s.succeed(z, w)) // every RecordSet has an encoding
		changes[i] = blockchain.Change{Bucket: protocol.ZoneRecordsBucket, Key: z.ledgerKey(s.self, w.name, w.kind), Value: value}
	}
	return changes
}

func (s *Service) store(changes []blockchain.Change) (stored int, err error) {
	for batch := range slices.Chunk(changes, MaxAtomic) {
		if err := s.apply(batch...); err != nil {
			return stored, err
		}
		stored += len(batch)
		s.drain()
	}
	return stored, nil
}

// succeed returns our next entry for a set: one that replaces all that we have seen.
// What others say that they have seen stays out of it, because they can say anything.
func (s *Service) succeed(z *zoneState, w write) protocol.RecordSet {
	next := w.next
	next.Zone, next.Seen = z.ID, map[string]uint64{}
	for _, d := range z.versions(w.name, w.kind) {
		seen := d.Seen
		if d.writer == s.self {
			next.Count += d.Count
		} else {
			seen = map[string]uint64{d.writer.String(): d.version}
		}
		for writer, version := range seen {
			next.Seen[writer] = max(next.Seen[writer], version)
		}
	}
	return next
}
