package zones

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/rdata"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
	"github.com/mudler/edgevpn/pkg/trust"
)

// maxListed bounds the conflicts that a snapshot describes, and the sets that a removal does.
const maxListed = 100

// zoneState is a zone as the ledger has it, and what follows from that.
type zoneState struct {
	*definition
	latest *latest
	offer  *offer // the handover that is waiting for the new owner, or nil

	drafts map[string][]draft // by canonical name; only the writers'
	stale  bool               // drafts must be read afresh
	// barred says of each writer whether it had lost its rights when the drafts were read. Only its archive then counts.
	barred map[peer.ID]bool

	heirRefused bool // it has been logged that the zone cannot go to its owner's successor
	askedFor    bool // an admin has handed it to this node on this node, which may be the last one left

	tallies     map[peer.ID]protocol.RecordSet
	counts      map[peer.ID]uint64 // the sum over each writer's drafts and tally
	recount     bool               // our tally may have to change
	tallyFailed bool
	floor       uint64 // what others may have counted as our part while we were barred

	builder   *zone.Builder
	dirty     map[string]bool // names that the builder has yet to follow
	conflicts map[string][]types.Conflict
	invalid   map[setName]bool // the sets with stored records that other servers refuse
}

// draft is one writer's entry for a record set. It has the fields of a protocol.RecordSet
// but for the zone's ID, in an order that takes little room.
type draft struct {
	Data        [][]byte
	Count       uint64
	Seen, Marks map[string]uint64
	TTL         uint32

	kind    uint16
	writer  peer.ID
	version uint64
}

func (d draft) recordSet(zoneID string) protocol.RecordSet {
	return protocol.RecordSet{Zone: zoneID, TTL: d.TTL, Data: d.Data, Count: d.Count, Seen: d.Seen, Marks: d.Marks}
}

func newZoneState(d *definition) *zoneState {
	return &zoneState{definition: d, latest: new(latest), stale: true}
}

// amend takes a later definition of the same zone, and later rights.
func (z *zoneState) amend(d *definition, rights trust.ZoneRights) {
	z.stale = z.stale || !slices.Equal(z.everyWriter(), d.everyWriter()) || !slices.EqualFunc(z.publicKeys(), d.publicKeys(), bytes.Equal) ||
		slices.ContainsFunc(d.everyWriter(), func(writer peer.ID) bool { return z.barred[writer] != d.bars(rights, writer) })
	z.definition = d
}

func (z *zoneState) clear() {
	z.drafts, z.barred, z.stale = map[string][]draft{}, map[peer.ID]bool{}, false
	z.tallies, z.counts, z.recount = map[peer.ID]protocol.RecordSet{}, map[peer.ID]uint64{}, true
	z.floor = 0
	z.builder, z.dirty, z.conflicts = zone.NewBuilder(z.key), map[string]bool{z.Origin(): true}, map[string][]types.Conflict{}
	z.invalid = map[setName]bool{}
}

func (z *zoneState) ledgerKey(writer peer.ID, name string, kind uint16) string {
	return protocol.RecordSetKey{Zone: z.name, Writer: entry.IDText(writer), Type: kind, Name: z.relative(name)}.String()
}

// maxUnassigned bounds one writer's sets at a name whose types are not inUse.
// That bounds all sets at a name, which cost time by their square.
const maxUnassigned = 64

// inUse reports whether a type lies where types are assigned, or is a private one.
func inUse(kind uint16) bool {
	const assignedBelow, firstPrivate = 1024, 65280
	return kind < assignedBelow || kind == dns.TypeTA || kind == dns.TypeDLV || kind >= firstPrivate
}

// take follows one change of the ledger.
func (z *zoneState) take(key protocol.RecordSetKey, r blockchain.Record) {
	if z.stale || !z.mayWrite(r.Owner) {
		return
	}
	name := z.Origin()
	if key.Name != "@" {
		name = key.Name + "." + name
	}
	if canonical, err := zone.Canonical(name); err != nil || canonical != name || !dns.IsSubDomain(z.Origin(), name) {
		return
	}
	var set protocol.RecordSet
	counts := !r.Deleted && r.Value.Unmarshal(&set) == nil && set.Zone == z.ID
	if !counts {
		set = protocol.RecordSet{}
	}
	next := draft{
		Data: set.Data, Count: min(set.Count, maxCount), Seen: set.Seen, Marks: set.Marks, TTL: set.TTL,
		kind: key.Type, writer: r.Owner, version: r.Version,
	}
	z.counts[r.Owner] += next.Count
	z.recount = true
	if key.Type == protocol.TallyType && name == z.Origin() {
		z.counts[r.Owner] -= z.tallies[r.Owner].Count
		z.tallies[r.Owner], z.dirty[name] = next.recordSet(z.ID), true
		return
	}
	drafts := slices.DeleteFunc(z.drafts[name], func(d draft) bool {
		replaced := d.kind == key.Type && d.writer == r.Owner
		if replaced {
			z.counts[d.writer] -= d.Count
		}
		return replaced
	})
	if counts {
		drafts = z.bounded(append(drafts, next), r.Owner)
	}
	if z.drafts[name], z.dirty[name] = drafts, true; len(drafts) == 0 {
		delete(z.drafts, name)
	}
}

// bounded keeps a writer's lowest unassigned types, in whatever order they arrive.
func (z *zoneState) bounded(drafts []draft, writer peer.ID) []draft {
	count, highest := 0, 0
	for i := range drafts {
		if d := &drafts[i]; d.writer == writer && !inUse(d.kind) {
			if count++; count == 1 || d.kind > drafts[highest].kind {
				highest = i
			}
		}
	}
	if count <= maxUnassigned {
		return drafts
	}
	z.counts[writer] -= drafts[highest].Count
	return slices.Delete(drafts, highest, highest+1)
}

// kinds returns, in order, the types for which a name has drafts.
func (z *zoneState) kinds(name string) (kinds []uint16) {
	for _, d := range z.drafts[name] {
		kinds = append(kinds, d.kind)
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// versions returns the drafts of one set.
func (z *zoneState) versions(name string, kind uint16) (all []draft) {
	for drafts, i := z.drafts[name], 0; i < len(drafts); i++ {
		if drafts[i].kind == kind {
			all = append(all, drafts[i])
		}
	}
	return all
}

func (z *zoneState) heads(name string, kind uint16) []draft { return headsOf(z.versions(name, kind)) }

// headsOf returns those of a set's drafts that no other has replaced, the one that counts
// first. There are several only if they were written without sight of each other.
func headsOf(all []draft) []draft {
	if len(all) < 2 {
		return all
	}
	heads := slices.DeleteFunc(slices.Clone(all), func(d draft) bool {
		writer := d.writer.String()
		return slices.ContainsFunc(all, func(other draft) bool { return other.writer != d.writer && other.Seen[writer] >= d.version })
	})
	if len(heads) == 0 {
		heads = slices.Clone(all) // each claims to have replaced the other
	}
	slices.SortFunc(heads, latestFirst)
	return heads
}

func latestFirst(a, b draft) int {
	return cmp.Or(cmp.Compare(b.version, a.version), cmp.Compare(b.writer, a.writer), cmp.Compare(b.kind, a.kind))
}

func (d draft) sameRecords(other protocol.RecordSet) bool {
	return d.TTL == other.TTL && slices.EqualFunc(d.Data, other.Data, bytes.Equal)
}

// records leaves out what no zone can hold. An earlier release has written that, or a writer that goes around this package.
func (z *zoneState) records(name string, d draft) (records []dns.RR) {
	if misplaced(name, d.kind, z.Origin()) != nil {
		return nil
	}
	for _, data := range d.Data {
		if rr, err := zone.Unpack(name, d.kind, d.TTL, data); err == nil && (len(records) == 0 || !zone.IsSingle(d.kind)) {
			records = append(records, rr)
		}
	}
	return records
}

// settle has the builder follow the drafts.
func (z *zoneState) settle() {
	maps.DeleteFunc(z.invalid, func(set setName, _ bool) bool { return z.dirty[set.name] })
	for name := range z.dirty {
		key, _ := zone.KeyOf(name) // take has checked it
		sets, conflicts := z.resolve(name)
		if name == z.Origin() {
			for _, public := range z.publicKeys() {
				sets = withKey(sets, zone.DNSKEY(name, public))
			}
		}
		z.builder.Put(key, sets)
		if delete(z.conflicts, name); conflicts != nil {
			z.conflicts[name] = conflicts
		}
	}
	z.dirty = map[string]bool{}
}

// resolve decides what a name has. Of a CNAME and other data, the later stays.
func (z *zoneState) resolve(name string) (sets [][]dns.RR, conflicts []types.Conflict) {
	var winners, kept []draft
	for _, kind := range z.kinds(name) {
		heads := z.heads(name, kind)
		for _, loser := range heads[1:] {
			if !loser.sameRecords(heads[0].recordSet(z.ID)) {
				conflicts = append(conflicts, z.conflict(name, heads[0], loser))
			}
		}
		if z.DNSKEY == nil || !zone.IsProof(kind) { // the proofs of an earlier signer would contradict ours
			winners = append(winners, heads[0])
		}
	}
	slices.SortFunc(winners, latestFirst)
	for _, d := range winners {
		records := z.records(name, d)
		if len(records) < len(d.Data) || slices.ContainsFunc(d.Data, func(data []byte) bool { return rdata.Tolerated(d.kind, data) }) {
			z.invalid[setName{name, d.kind}] = true
		}
		if records == nil {
			continue
		}
		if i := slices.IndexFunc(kept, func(k draft) bool { return zone.Clash(k.kind, d.kind) }); i >= 0 {
			conflicts = append(conflicts, z.conflict(name, kept[i], d))
		} else {
			kept, sets = append(kept, d), append(sets, records)
		}
	}
	return sets, conflicts
}

func (z *zoneState) conflict(name string, winner, loser draft) types.Conflict {
	return types.Conflict{
		Name: name, Type: dns.Type(loser.kind).String(), Winner: types.PeerID(winner.writer), Loser: types.PeerID(loser.writer),
		Lost: describeAll(slices.Values(z.records(name, loser))),
	}
}

func (z *zoneState) listConflicts() (conflicts []types.Conflict) {
	for _, name := range slices.Sorted(maps.Keys(z.conflicts)) {
		if conflicts = append(conflicts, z.conflicts[name]...); len(conflicts) >= maxListed {
			return conflicts[:maxListed]
		}
	}
	return conflicts
}

// listInvalid names the first of the sets that have records which other servers refuse.
func (z *zoneState) listInvalid() (sets []string) {
	for set := range z.invalid {
		sets = append(sets, set.name+" "+dns.Type(set.kind).String())
	}
	slices.Sort(sets)
	return slices.Clone(sets[:min(len(sets), maxListed)])
}

// withKey adds a signing key to the apex, beside any keys that writers have put there.
func withKey(sets [][]dns.RR, key dns.RR) [][]dns.RR {
	i := slices.IndexFunc(sets, func(set []dns.RR) bool { return set[0].Header().Rrtype == dns.TypeDNSKEY })
	if i < 0 {
		return append(sets, []dns.RR{key})
	}
	key.Header().Ttl = sets[i][0].Header().Ttl
	sets[i] = with(sets[i], key)
	return sets
}
