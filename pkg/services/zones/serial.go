package zones

import (
	"maps"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

// The serial is the definition's, plus a part for each writer: the sum of its entries' counts.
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

func (d *definition) everyWriter() []peer.ID { return append([]peer.ID{d.owner}, d.Writers...) }

// part returns a writer's part of the serial, as the ledger has it.
func (z *zoneState) part(writer peer.ID) uint64 {
	part, id := z.counts[writer], writer.String()
	for _, tally := range z.tallies {
		part = max(part, min(tally.Marks[id], maxMark))
	}
	return part
}

// dormantPart returns the part that a member would have if it became a writer.
func (s *Service) dormantPart(z *zoneState, member peer.ID) uint64 {
	return s.sketch(z.withWriter(member)).part(member)
}

// outrun returns the Serial with which a definition takes the zone past all that this node, or likely any other, has served.
func (s *Service) outrun(d *definition) uint64 {
	return d.Serial + s.memory.Known[d.name].Sum + unseenWrites - s.sketch(d).sum()
}

// sum returns the serial as the ledger has it.
func (z *zoneState) sum() uint64 {
	sum := z.Serial
	for _, writer := range z.everyWriter() {
		sum += z.part(writer)
	}
	return sum
}

// advance returns the progress that the ledger makes on p, and whether that is ahead of the ledger.
func (z *zoneState) advance(p progress) (next progress, ahead bool) {
	next = progress{Sum: z.sum(), Parts: map[string]uint64{}}
	for _, writer := range z.everyWriter() {
		id := writer.String()
		next.Parts[id] = max(z.part(writer), p.Parts[id])
	}
	// In 32 bits alone, a node that has missed two long jumps would take them for a fall.
	if ahead = int64(p.Sum-next.Sum) > 0 && zone.Later(uint32(p.Sum), uint32(next.Sum)); ahead {
		next.Sum = p.Sum
	}
	return next, ahead
}

// keepTally makes up in the ledger for the parts that have fallen, if this node is a writer.
func (s *Service) keepTally(z *zoneState) {
	if !z.recount || z.stale || !z.mayWrite(s.self) || z.barred[s.self] {
		return
	}
	held, seen := z.tallies[s.self], s.memory.Known[z.name].Parts
	next := protocol.RecordSet{Zone: z.ID, Count: held.Count, Marks: map[string]uint64{}}
	for _, writer := range z.everyWriter() {
		part, id := z.part(writer), writer.String()
		switch mark := min(max(seen[id], part)+unseenWrites, maxMark); {
		case writer == s.self:
			// Below a mark, our writes would not move the serial.
			if highest := max(seen[id], part, z.floor); highest > z.counts[writer] {
				next.Count += highest - z.counts[writer] + 1
			}
		// A member that is shut out may have made writes that we never saw, and not every node has its archive.
		case mark > part && (seen[id] > part || part == z.counts[writer] && !s.rights.IsMember(writer) && !s.awaitsArchive(z, writer)):
			next.Marks[id] = mark
		case held.Marks[id] > 0:
			next.Marks[id] = held.Marks[id]
		}
	}
	if z.recount = next.Count != held.Count || !maps.Equal(next.Marks, held.Marks); !z.recount {
		return
	}
	value, err := blockchain.Marshal(next)
	if err == nil {
		err = s.apply(blockchain.Change{Bucket: protocol.ZoneRecordsBucket, Key: z.ledgerKey(s.self, z.Origin(), protocol.TallyType), Value: value})
	}
	if err != nil && !z.tallyFailed {
		s.log.Warn("cannot advance a zone's serial", zap.String("zone", z.name), zap.Error(err))
	}
	z.tallyFailed = err != nil
	s.drain()
}
