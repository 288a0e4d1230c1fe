package zones

import (
	"maps"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

// The serial is the charter's, plus a part for each writer: the sum of its entries' counts.
//
// A part would fall when entries vanish, as a revoked writer's do on a node that has no archive of them. So each writer that has seen it higher
// puts a mark on it, in an entry of its own, the tally. A part is at least its highest mark, so neither
// the number of marks nor the order in which they and the revocation arrive changes the sum.

const (
	// unseenWrites is how far the serial jumps when a writer goes. Other nodes may have counted
	// writes of its that this one has not seen, as many as it can have entries.
	unseenWrites = 1 << 18
	// A writer chooses its counts and marks. These bounds keep their sums from overflowing.
	maxMark  = 1 << 43
	maxCount = 2 * maxMark
)

// progress is how far a node has seen a zone's serial go. It is stored.
type progress struct {
	Sum   uint64            `json:"sum"`
	Parts map[string]uint64 `json:"parts,omitempty"` // by the peer ID of each present writer
}

func (c *charter) everyWriter() []peer.ID { return append([]peer.ID{c.owner}, c.Writers...) }

// part returns a writer's part of the serial, as the ledger has it.
func (b *book) part(writer peer.ID) uint64 {
	part, id := b.counts[writer], writer.String()
	for _, tally := range b.tallies {
		part = max(part, min(tally.Marks[id], maxMark))
	}
	return part
}

// dormantPart returns the part that a member would have if it became a writer.
func (s *Service) dormantPart(b *book, member peer.ID) uint64 {
	return s.sketch(b.withWriter(member)).part(member)
}

// outrun returns the Serial with which a charter takes the zone past all that this node, or likely any other, has served.
func (s *Service) outrun(c *charter) uint64 {
	return c.Serial + s.memory.Known[c.name].Sum + unseenWrites - s.sketch(c).sum()
}

// sum returns the serial as the ledger has it.
func (b *book) sum() uint64 {
	sum := b.Serial
	for _, writer := range b.everyWriter() {
		sum += b.part(writer)
	}
	return sum
}

// advance returns the progress that the ledger makes on p, and whether that is ahead of the ledger.
func (b *book) advance(p progress) (next progress, ahead bool) {
	next = progress{Sum: b.sum(), Parts: map[string]uint64{}}
	for _, writer := range b.everyWriter() {
		id := writer.String()
		next.Parts[id] = max(b.part(writer), p.Parts[id])
	}
	// In 32 bits alone, a node that has missed two long jumps would take them for a fall.
	if ahead = int64(p.Sum-next.Sum) > 0 && zone.Later(uint32(p.Sum), uint32(next.Sum)); ahead {
		next.Sum = p.Sum
	}
	return next, ahead
}

// keepTally makes up in the ledger for the parts that have fallen, if this node is a writer.
func (s *Service) keepTally(b *book) {
	if !b.recount || b.stale || !b.mayWrite(s.self) || b.barred[s.self] {
		return
	}
	held, seen := b.tallies[s.self], s.memory.Known[b.name].Parts
	next := protocol.RecordSet{Zone: b.ID, Count: held.Count, Marks: map[string]uint64{}}
	for _, writer := range b.everyWriter() {
		part, id := b.part(writer), writer.String()
		switch mark := min(max(seen[id], part)+unseenWrites, maxMark); {
		case writer == s.self:
			// Below a mark, our writes would not move the serial.
			if highest := max(seen[id], part, b.floor); highest > b.counts[writer] {
				next.Count += highest - b.counts[writer] + 1
			}
		// A member that is shut out may have made writes that we never saw, and not every node has its archive.
		case mark > part && (seen[id] > part || part == b.counts[writer] && !s.rights.IsMember(writer) && !s.awaitsArchive(b, writer)):
			next.Marks[id] = mark
		case held.Marks[id] > 0:
			next.Marks[id] = held.Marks[id]
		}
	}
	if b.recount = next.Count != held.Count || !maps.Equal(next.Marks, held.Marks); !b.recount {
		return
	}
	value, err := blockchain.Marshal(next)
	if err == nil {
		err = s.apply(blockchain.Change{Bucket: protocol.ZoneRecordsBucket, Key: b.ledgerKey(s.self, b.Origin(), protocol.TallyType), Value: value})
	}
	if err != nil && !b.tallyFailed {
		s.log.Warn("cannot advance a zone's serial", zap.String("zone", b.name), zap.Error(err))
	}
	b.tallyFailed = err != nil
	s.drain()
}
