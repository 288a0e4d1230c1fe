package zones

import (
	"iter"
	"slices"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
	"github.com/mudler/edgevpn/pkg/services/zones/zonefile"
)

func describeAll(records iter.Seq[dns.RR]) []types.ZoneRecord {
	described := []types.ZoneRecord{}
	for rr := range records {
		h := rr.Header()
		described = append(described, types.ZoneRecord{Name: h.Name, Type: dns.Type(h.Rrtype).String(), TTL: h.Ttl, Data: zonefile.Data(rr)})
	}
	return described
}

// parseSelection reads the name and the type. Each that is left out stays zero.
func parseSelection(sel types.Selection, origin string) (name string, kind uint16, err error) {
	if sel.Name != "" {
		name, err = zonefile.ParseName(sel.Name, origin)
	}
	if sel.Type != "" && err == nil {
		kind, err = zonefile.ParseType(sel.Type)
	}
	return name, kind, invalid(err)
}

// Records returns a zone's records of the name and the type selected, or of any.
func (s *Service) Records(zoneName string, sel types.Selection) ([]types.ZoneRecord, error) {
	e, err := s.whole(zoneName)
	if err != nil {
		return nil, err
	}
	name, kind, err := parseSelection(sel, e.Origin())
	if err != nil {
		return nil, err
	}
	records := e.zone.Records()
	if key, named := zone.KeyOf(name); named {
		records = slices.Values(e.zone.At(key))
	}
	return describeAll(func(yield func(dns.RR) bool) {
		for rr := range records {
			if (kind == 0 || kind == rr.Header().Rrtype) && !yield(rr) {
				return
			}
		}
	}), nil
}

// Add adds records to their set, and returns the whole of it.
func (s *Service) Add(zoneName string, sel types.Selection) ([]types.ZoneRecord, error) {
	return s.write(zoneName, sel, true)
}

// Set replaces a set, and returns it.
func (s *Service) Set(zoneName string, sel types.Selection) ([]types.ZoneRecord, error) {
	return s.write(zoneName, sel, false)
}

func (s *Service) write(zoneName string, sel types.Selection, keep bool) ([]types.ZoneRecord, error) {
	if sel.Name == "" || sel.Type == "" || len(sel.Data) == 0 || len(sel.Data) > MaxSetRecords {
		return nil, fail(ErrInvalid, "give a name, a type, and data for 1 to %d records", MaxSetRecords)
	}
	err := s.edit(zoneName, func(e *edit) error {
		name, kind, err := parseSelection(sel, e.zoneState.Origin())
		if err != nil {
			return err
		}
		held, ttl := e.get(name, kind), uint32(zonefile.DefaultTTL)
		if sel.TTL != nil {
			ttl = *sel.TTL
		} else if held != nil {
			ttl = setTTL(held)
		}
		given, err := zonefile.ParseData(name, kind, ttl, sel.Data, e.zoneState.Origin())
		if err != nil {
			return invalid(err)
		}
		if e.zoneState.DNSKEY != nil && zone.IsProof(kind) {
			return fail(ErrInvalid, "%s is signed, so its servers see to its %s records", e.zoneState.name, dns.Type(kind))
		}
		if !keep {
			held = nil
		}
		return e.put(name, kind, with(held, given...))
	})
	if err != nil {
		return nil, err
	}
	return s.Records(zoneName, sel)
}

// Remove deletes the records given, or without data their set, or without a type all that the name has.
func (s *Service) Remove(zoneName string, sel types.Selection) error {
	if sel.Name == "" || sel.Type == "" && len(sel.Data) > 0 {
		return fail(ErrInvalid, "give a name, and with any data its type")
	}
	return s.edit(zoneName, func(e *edit) error {
		name, kind, err := parseSelection(sel, e.zoneState.Origin())
		if err != nil {
			return err
		}
		if len(sel.Data) > 0 {
			return e.removeData(name, kind, sel.Data)
		}
		for _, held := range e.zoneState.kinds(name) {
			// Deleting a set again is how to confirm a deletion that is in conflict.
			wanted := held == kind || kind == 0 && !e.isVital(name, held)
			if wanted && (e.isStored(name, held) || len(e.zoneState.heads(name, held)) > 1) {
				if err := e.put(name, held, nil); err != nil {
					return err
				}
			}
		}
		if len(e.staged) == 0 {
			return fail(ErrNotFound, "%s has no such records to delete: `edgevpn zone record list` shows what it has", name)
		}
		return nil
	})
}

func (e *edit) removeData(name string, kind uint16, data []string) error {
	given, err := zonefile.ParseData(name, kind, 0, data, e.zoneState.Origin())
	if err != nil {
		return invalid(err)
	}
	held := e.get(name, kind)
	left := held
	for _, rr := range given {
		if !contains(held, rr) {
			return fail(ErrNotFound, "%s has no record %s %.200s", name, dns.Type(kind), zonefile.Data(rr))
		}
		left = without(left, rr)
	}
	return e.put(name, kind, left)
}
