package zones

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/order"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// The ledger drops what a revoked member wrote, and must, since that member can sign more under any date.
// So each node archives what it has at that moment. An admin's node puts its own archive in the ledger and
// the admin endorses the hash. That one replaces the others, and is what later nodes get.

// partSize is how much of an archive fits one entry, in base64.
const partSize = 45 << 10

func (s *Service) everyZoneState() []*zoneState {
	return slices.AppendSeq(slices.Collect(maps.Values(s.zoneStates)), maps.Values(s.deleted))
}

// archiveBarred archives the writers that have lost their rights since their drafts were read. With an owner it
// archives all, because that can still tell one who has not heard yet that the zone is deleted, and to clear its entries.
func (s *Service) archiveBarred() {
	for _, z := range s.everyZoneState() {
		freezes := !z.barred[z.owner] && z.bars(s.rights, z.owner)
		for writer, was := range z.barred {
			if was || !freezes && !z.bars(s.rights, writer) {
				continue
			}
			round := uint64(1)
			if earlier := s.archives.best[z.archiveKey(writer)]; earlier != nil {
				if round = earlier.Round; s.isEndorsed(earlier) {
					round++
				}
			}
			a, _ := s.readArchive(z.pack(writer, round)) // pack has just made it
			s.keep(a)
			z.barred[writer] = z.bars(s.rights, writer)
		}
	}
}

func (s *Service) keep(a *archive) {
	s.archives.best[a.archiveKey], s.archives.changed = a, true
	s.memory.hurry()
	if z := s.zoneStates[a.Zone]; z != nil {
		z.stale = true
	}
}

func (s *Service) isEndorsed(a *archive) bool {
	_, endorsed := s.rights.Endorsed(a.hash)
	return endorsed
}

// replaces reports whether an endorsed archive counts before another of the same member.
// Within a round the first counts, which is that of the admin who took the rights away.
func (s *Service) replaces(a, held *archive) bool {
	since, _ := s.rights.Endorsed(a.hash)
	heldSince, endorsed := s.rights.Endorsed(held.hash)
	return cmp.Or(cmp.Compare(a.Round, held.Round), order.Bools(true, endorsed), cmp.Compare(heldSince, since), slices.Compare(a.hash[:], held.hash[:])) > 0
}

// readArchives takes the endorsed archives from the ledger that replace ours.
func (s *Service) readArchives() {
	held := map[roster.ID]bool{}
	for _, a := range s.archives.best {
		held[a.hash] = true
	}
	for _, packed := range s.published(func(hash roster.ID) bool {
		_, endorsed := s.rights.Endorsed(hash)
		return endorsed && !held[hash]
	}) {
		if a, err := s.readArchive(packed); err == nil && (s.archives.best[a.archiveKey] == nil || s.replaces(a, s.archives.best[a.archiveKey])) {
			s.keep(a)
		}
	}
	before := s.archives.endorsed
	s.archives.endorsed = map[roster.ID]bool{}
	for _, a := range s.archives.best {
		s.archives.endorsed[a.hash] = s.isEndorsed(a)
		if z := s.zoneStates[a.Zone]; z != nil && s.isEndorsed(a) != before[a.hash] {
			z.stale = true // the serial jumps
		}
	}
}

// awaitsArchive reports whether what counts of a writer is still this node's own archive, which an admin's may replace.
func (s *Service) awaitsArchive(z *zoneState, writer peer.ID) bool {
	a := s.archives.best[z.archiveKey(writer)]
	return z.barred[writer] && a != nil && !s.isEndorsed(a)
}

// published returns those of the wanted archives that the ledger has whole, and is not about to drop.
func (s *Service) published(wanted func(roster.ID) bool) map[roster.ID][]byte {
	type copyKey struct {
		carrier peer.ID
		hash    roster.ID
	}
	copies := map[copyKey][]*part{}
	for _, p := range s.metadata.parts {
		if key := (copyKey{carrier: p.carrier}); key.hash.UnmarshalText([]byte(p.Archive)) == nil && wanted(key.hash) && s.rights.IsMember(p.carrier) {
			copies[key] = append(copies[key], p)
		}
	}
	whole := map[roster.ID][]byte{}
	for key, parts := range copies {
		slices.SortFunc(parts, func(a, b *part) int { return cmp.Compare(a.Part, b.Part) })
		var packed []byte
		for _, p := range parts {
			packed = append(packed, p.Data...)
		}
		if hashArchive(packed) == key.hash {
			whole[key.hash] = packed
		}
	}
	return whole
}

// Preserve puts in the ledger the archives that are in use and not there. It returns what an admin
// must endorse, so that all nodes come to see the zones as this one does: archives, and owners' handovers.
func (s *Service) Preserve() (types.Endorsable, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refresh()
	return s.preserve()
}

func (s *Service) preserve() (due types.Endorsable, err error) {
	published := s.published(func(roster.ID) bool { return true })
	for _, z := range s.everyZoneState() {
		if t := s.weigh(z.definition); t.endorsed < t.length {
			due.Hashes = append(due.Hashes, z.hashes[t.length-1])
		}
		for writer, barred := range z.barred {
			a := s.archives.best[z.archiveKey(writer)]
			if a == nil || !barred && !z.barred[z.owner] && a.definition != z.definition {
				continue
			}
			if published[a.hash] == nil {
				err = errors.Join(err, s.publishArchive(a))
			}
			if s.isEndorsed(a) {
				continue
			}
			if due.Hashes = append(due.Hashes, a.hash); barred && writer == z.owner && !z.Deleted {
				due.Frozen = append(due.Frozen, z.name)
			}
		}
	}
	slices.Sort(due.Frozen)
	return due, err
}

func (s *Service) publishArchive(a *archive) error {
	var changes []blockchain.Change
	for data := range slices.Chunk(a.packed, partSize) {
		value, _ := blockchain.Marshal(protocol.ZoneArchivePart{Zone: a.ID, Archive: a.hash.String(), Part: len(changes), Data: data}) // of plain types
		key := s.metadataKey(a.Zone, protocol.ArchiveType, fmt.Sprint(a.Member, ".", len(changes)))
		changes = append(changes, blockchain.Change{Bucket: protocol.ZoneRecordsBucket, Key: key, Value: value})
	}
	err := errNoRoom
	if s.ledger.Fitting(s.spare, changes) == len(changes) {
		err = s.apply(changes...)
	}
	if err != nil {
		return fmt.Errorf("cannot publish what %s wrote in %s: %w", a.Member, a.Zone, err)
	}
	return nil
}
