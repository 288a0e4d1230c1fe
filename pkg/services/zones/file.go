package zones

import (
	"fmt"
	"io"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
	"github.com/mudler/edgevpn/pkg/services/zones/zonefile"
)

// MaxSets bounds the record sets of one file. The ledger takes 200,000 entries of one member.
const MaxSets = 150_000

// fileSet is the records of one name and type in a file.
type fileSet struct {
	setName
	records []dns.RR
	line    int // of the last
}

// Import writes the record sets of a zone file, and creates the zone if there is
// none. With replace, it deletes all other sets. After an error nothing has changed.
func (s *Service) Import(zoneName string, text []byte, replace bool) (types.Imported, error) {
	fresh, err := s.newDefinition(zoneName)
	if err != nil {
		return types.Imported{}, err
	}
	records, err := zonefile.Parse(text, fresh.Origin())
	if err != nil {
		return types.Imported{}, invalid(err)
	}
	done := types.Imported{Records: len(records), Notes: []string{}}
	sets, err := group(records, &done)
	if err != nil {
		return types.Imported{}, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.refresh()
	z := s.zoneStates[fresh.name]
	if done.Created = z == nil; done.Created {
		z = newZoneState(fresh)
	} else if err := s.checkWriter(z); err != nil {
		return types.Imported{}, err
	}
	e := newEdit(z)
	if err := e.stageFile(sets, replace || done.Created, &done); err != nil {
		return types.Imported{}, err
	}
	if done.Created {
		done.Changed, err = len(e.staged), s.establish(e)
	} else {
		done.Changed, err = s.commit(e)
	}
	if err != nil {
		return types.Imported{}, err
	}
	done.Serial = e.zoneState.latest.Load().serial
	return done, nil
}

// group gathers records into sets, each with its lowest TTL (RFC 2181, section 5.2).
func group(records []zonefile.Record, done *types.Imported) (sets []*fileSet, err error) {
	byName := map[setName]*fileSet{}
	mixed := 0
	for _, r := range records {
		h := r.Header()
		set := byName[setName{h.Name, h.Rrtype}]
		if set == nil {
			set = &fileSet{setName: setName{h.Name, h.Rrtype}}
			byName[set.setName], sets = set, append(sets, set)
		} else if ttl := setTTL(set.records); ttl != h.Ttl {
			if h.Ttl = min(h.Ttl, ttl); mixed == 0 && h.Rrtype != dns.TypeRRSIG {
				mixed = r.Line
			}
		}
		set.records, set.line = with(set.records, r.RR), r.Line
		if len(sets) > MaxSets || len(set.records) > MaxSetRecords {
			return nil, invalid(zonefile.AtLine(r.Line, fmt.Errorf("a file can have %d record sets, of %d records each", MaxSets, MaxSetRecords)))
		}
	}
	if mixed != 0 {
		done.Notes = append(done.Notes, fmt.Sprintf("Records of one name and type differ in their TTL, first on line %d. Each such set has its lowest.", mixed))
	}
	if len(sets) == 0 {
		return nil, fail(ErrInvalid, "the file has no records")
	}
	return sets, nil
}

// stageFile stages a file's sets. If the file is to be the whole zone, it deletes the others.
func (e *edit) stageFile(sets []*fileSet, whole bool, done *types.Imported) error {
	listed, presigned := map[setName]bool{}, false
	for _, set := range sets {
		listed[set.setName], presigned = true, presigned || set.kind == dns.TypeRRSIG
	}
	for _, kind := range []uint16{dns.TypeSOA, dns.TypeNS} {
		if whole && !listed[setName{e.zoneState.Origin(), kind}] {
			return fail(ErrInvalid, "the file has no %s record for %s, which a whole zone needs: add one, or import it into a zone that exists, without replacing", dns.Type(kind), e.zoneState.name)
		}
	}
	kept := 0
	for name := range e.zoneState.drafts {
		for _, kind := range e.zoneState.kinds(name) {
			if listed[setName{name, kind}] || !e.isStored(name, kind) {
				continue
			}
			if whole {
				e.stage(name, kind, nil)
			} else if e.held(name, kind) != nil {
				kept++
			}
		}
	}
	for _, set := range sets {
		if e.zoneState.DNSKEY != nil && zone.IsProof(set.kind) || e.isSigningKey(set) {
			continue
		}
		if err := e.put(set.name, set.kind, set.records); err != nil {
			return invalid(zonefile.AtLine(set.line, err))
		}
	}
	if kept > 0 {
		done.Notes = append(done.Notes, fmt.Sprintf("The zone keeps %d record sets that the file does not have. Import with --replace to delete them.", kept))
	}
	if presigned {
		done.Notes = append(done.Notes, "The file's signatures do not go out with answers. Those of `edgevpn zone sign` do.")
	}
	return nil
}

// isSigningKey takes the zone's own keys out of a set, where an export has put them, and reports whether that was all.
func (e *edit) isSigningKey(set *fileSet) bool {
	if e.zoneState.DNSKEY == nil || set.setName != (setName{e.zoneState.Origin(), dns.TypeDNSKEY}) {
		return false
	}
	for _, public := range e.zoneState.publicKeys() {
		set.records = without(set.records, zone.DNSKEY(set.name, public))
	}
	if len(set.records) == 0 {
		e.stage(set.name, set.kind, nil)
	}
	return len(set.records) == 0
}

// Export returns what writes a zone as a file, without signatures and denials.
func (s *Service) Export(zoneName string) (write func(io.Writer) error, err error) {
	e, err := s.whole(zoneName)
	if err != nil {
		return nil, err
	}
	return func(w io.Writer) error { return zonefile.Write(w, e.Origin(), e.zone.Records()) }, nil
}
