package zones

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

const (
	// MaxAtomic is how many record sets go into the ledger in one transaction.
	// More would keep it from the tunnel and from other members for too long.
	MaxAtomic = 2048
	// MaxSetRecords bounds the records of one name and type, so
	// that they fit one entry of the ledger, and one message with their signature.
	MaxSetRecords = 1000
	// MaxSetSize is the bound in bytes.
	MaxSetSize = 40_000
)

type setName struct {
	name string
	kind uint16
}

// edit is changes to one zone that have yet to be written. Reads see them.
type edit struct {
	zoneState *zoneState
	staged    map[setName][]dns.RR  // none for a deleted set
	kinds     map[string][]uint16   // of the staged sets, by name
	served    map[string][][]dns.RR // what the zone state resolves the names to that have been read
	serial    *uint32               // that a staged SOA asks for
	always    bool                  // write even the sets that stay as they are
}

func newEdit(z *zoneState) *edit {
	return &edit{zoneState: z, staged: map[setName][]dns.RR{}, kinds: map[string][]uint16{}, served: map[string][][]dns.RR{}}
}

// get returns a set's records, which must not be changed.
func (e *edit) get(name string, kind uint16) []dns.RR {
	if records, staged := e.staged[setName{name, kind}]; staged {
		return records
	}
	records := e.held(name, kind)
	if kind == dns.TypeSOA && records != nil {
		return []dns.RR{zone.WithSerial(records[0], e.zoneState.latest.Load().serial)}
	}
	return records
}

// held returns a set's records as they are served, before this edit.
func (e *edit) held(name string, kind uint16) []dns.RR {
	sets, read := e.served[name]
	if !read && e.zoneState.drafts[name] != nil {
		sets, _ = e.zoneState.resolve(name)
		e.served[name] = sets
	}
	for _, records := range sets {
		if records[0].Header().Rrtype == kind {
			return records
		}
	}
	return nil
}

// isStored reports whether a set has records in the ledger, served or not.
func (e *edit) isStored(name string, kind uint16) bool {
	heads := e.zoneState.heads(name, kind)
	return len(heads) > 0 && heads[0].Data != nil
}

// isSetAside reports whether a set has lost to a CNAME, or is one that has lost to other data.
func (e *edit) isSetAside(name string, kind uint16) bool {
	return e.isStored(name, kind) && e.held(name, kind) == nil && !zone.IsProof(kind)
}

// dropLosers deletes the sets that were set aside for one that is staged. That ends the conflict, and keeps them from coming back.
func (e *edit) dropLosers() {
	for name, staged := range e.kinds {
		for _, kind := range e.zoneState.kinds(name) {
			rivalled := slices.ContainsFunc(staged, func(other uint16) bool { return zone.Clash(kind, other) })
			if rivalled && !slices.Contains(staged, kind) && e.isSetAside(name, kind) {
				e.stage(name, kind, nil)
			}
		}
	}
}

// types returns those of which a name has records.
func (e *edit) types(name string) []uint16 {
	kinds := append(e.zoneState.kinds(name), e.kinds[name]...)
	slices.Sort(kinds)
	return slices.DeleteFunc(slices.Compact(kinds), func(kind uint16) bool { return len(e.get(name, kind)) == 0 })
}

// clash returns a type at name that rules out records of kind there, or 0.
func (e *edit) clash(name string, kind uint16) uint16 {
	for _, other := range e.types(name) {
		if zone.Clash(kind, other) {
			return other
		}
	}
	return 0
}

// isVital reports whether a zone cannot do without a set.
func (e *edit) isVital(name string, kind uint16) bool {
	return name == e.zoneState.Origin() && (kind == dns.TypeSOA || kind == dns.TypeNS)
}

func misplaced(name string, kind uint16, origin string) error {
	switch {
	case kind == dns.TypeSOA && name != origin:
		return fmt.Errorf("an SOA record belongs at %s, not at %s", origin, name)
	case kind == dns.TypeCNAME && name == origin:
		return errors.New("a zone's own name cannot be a CNAME: give it A and AAAA records")
	case kind == dns.TypeDS && name == origin:
		return errors.New("a zone's DS record belongs in its parent zone")
	case (kind == dns.TypeNS || kind == dns.TypeDNAME) && strings.HasPrefix(name, "*."):
		return fmt.Errorf("a wildcard cannot have %s records", dns.Type(kind))
	}
	return nil
}

// put replaces a set, or with no records deletes it, if the zone's rules allow.
func (e *edit) put(name string, kind uint16, records []dns.RR) error {
	if err := e.check(name, kind, records); err != nil {
		return invalid(err)
	}
	if kind == dns.TypeSOA {
		e.serial = new(zone.Serial(records[0]))
	}
	e.stage(name, kind, records)
	return nil
}

func (e *edit) check(name string, kind uint16, records []dns.RR) error {
	if len(records) == 0 {
		if e.isVital(name, kind) {
			return fmt.Errorf("a zone cannot do without its %s records: replace them instead", dns.Type(kind))
		}
		return nil
	}
	size := 0
	for _, rr := range records {
		size += dns.Len(rr)
	}
	const keyOverhead = len(":12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA:65535:")
	switch other := e.clash(name, kind); {
	case len(name)+keyOverhead > entry.MaxKeySize:
		return fmt.Errorf("%.80s... is too long with its escapes", name)
	case len(records) > MaxSetRecords || size > MaxSetSize:
		return fmt.Errorf("%s has too much of type %s: the limits are %d records and %d bytes", name, dns.Type(kind), MaxSetRecords, MaxSetSize)
	case !inUse(kind) && e.otherUnassigned(name, kind) >= maxUnassigned:
		return fmt.Errorf("%s has had %d types that are not assigned, which is the limit: use a private one, from 65280 up", name, maxUnassigned)
	case len(records) > 1 && zone.IsSingle(kind):
		return fmt.Errorf("%s can have only one %s record", name, dns.Type(kind))
	case other != 0:
		return fmt.Errorf("%s cannot have %s beside %s, because a CNAME stands alone: delete one", name, dns.Type(kind), dns.Type(other))
	}
	return misplaced(name, kind, e.zoneState.Origin())
}

// otherUnassigned counts such types at a name. A deleted set keeps its entry, and so counts too.
func (e *edit) otherUnassigned(name string, kind uint16) int {
	kinds := append(e.zoneState.kinds(name), e.kinds[name]...)
	slices.Sort(kinds)
	return len(slices.DeleteFunc(slices.Compact(kinds), func(other uint16) bool { return other == kind || inUse(other) }))
}

func (e *edit) stage(name string, kind uint16, records []dns.RR) {
	if _, staged := e.staged[setName{name, kind}]; !staged {
		e.kinds[name] = append(e.kinds[name], kind)
	}
	e.staged[setName{name, kind}] = records
}

func contains(records []dns.RR, rr dns.RR) bool {
	return slices.ContainsFunc(records, func(other dns.RR) bool { return dns.IsDuplicate(rr, other) })
}

// with returns records and added, without repeats. The last one's TTL becomes that of the set.
func with(records []dns.RR, added ...dns.RR) []dns.RR {
	for _, rr := range added {
		records = append(without(records, rr), rr)
	}
	return records
}

func without(records []dns.RR, rr dns.RR) []dns.RR {
	return slices.DeleteFunc(slices.Clone(records), func(other dns.RR) bool { return dns.IsDuplicate(rr, other) })
}

func setTTL(records []dns.RR) uint32 { return records[len(records)-1].Header().Ttl }

// edit runs change on a zone that this node may write, and commits the result.
func (s *Service) edit(name string, change func(*edit) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.open(name)
	if err != nil {
		return err
	}
	if err := s.checkWriter(b); err != nil {
		return err
	}
	e := newEdit(b)
	if err := change(e); err != nil {
		return err
	}
	_, err = s.commit(e)
	return err
}

func (s *Service) checkWriter(z *zoneState) error {
	if z.barred[s.self] {
		return s.frozen(z)
	} else if z.mayWrite(s.self) {
		return nil
	}
	return fail(ErrDenied, "this node is no writer of %s: its owner, %s, can run `edgevpn zone writer add %[1]s %[3]s`", z.name, s.describeMember(z.owner), s.self)
}
