package zones

import (
	"errors"
	"fmt"
	"slices"

	"github.com/miekg/dns"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/services/zones/zone"
	"github.com/mudler/edgevpn/pkg/services/zones/zonefile"
)

// rcodeError ends an update with a response code.
type rcodeError int

func (r rcodeError) Error() string { return dns.RcodeToString[int(r)] }

// Update carries out an update (RFC 2136, section 3) as a write of this node's.
func (e *snapshot) Update(update *dns.Msg) int {
	err := e.service.edit(e.name, func(edit *edit) error {
		if edit.zoneState.ID != e.ID {
			return rcodeError(dns.RcodeNotAuth) // the key was an earlier zone's
		}
		if err := edit.require(update.Answer); err != nil {
			return err
		}
		for _, rr := range update.Ns {
			if err := edit.update(rr); err != nil {
				return err
			}
		}
		return nil
	})
	rcode, coded := errors.AsType[rcodeError](err)
	if err != nil && (!coded || rcode == dns.RcodeFormatError) {
		// The protocol has no room for the reason.
		e.service.log.Warn("refused an update", zap.String("zone", e.name), zap.Error(err))
	}
	if coded || err == nil {
		return int(rcode)
	}
	if errors.Is(err, ErrInvalid) || errors.Is(err, ErrDenied) {
		return dns.RcodeRefused
	}
	return dns.RcodeServerFailure
}

// subject returns the canonical name that a record of an update is about.
func (e *edit) subject(rr dns.RR) (string, error) {
	name, err := zonefile.Within(rr.Header().Name, e.zoneState.Origin())
	if err != nil {
		return "", rcodeError(dns.RcodeNotZone)
	}
	return name, nil
}

// normal returns a record that must have valid data.
func normal(rr dns.RR) (dns.RR, error) {
	valid, err := zone.Normal(rr)
	if err != nil {
		return nil, fmt.Errorf("%w: %q: %w", rcodeError(dns.RcodeFormatError), rr.Header().Name, err)
	}
	return valid, nil
}

// require checks an update's prerequisites.
func (e *edit) require(prerequisites []dns.RR) error {
	exact := map[setName][]dns.RR{}
	for _, rr := range prerequisites {
		h := rr.Header()
		name, err := e.subject(rr)
		switch {
		case h.Ttl != 0:
			return rcodeError(dns.RcodeFormatError)
		case err != nil:
			return err
		case h.Class != dns.ClassINET:
			err = e.requirePresence(name, h)
		default:
			rr, err = normal(rr)
			exact[setName{name, h.Rrtype}] = append(exact[setName{name, h.Rrtype}], rr)
		}
		if err != nil {
			return err
		}
	}
	for set, want := range exact {
		if have := e.get(set.name, set.kind); !covers(have, want) || !covers(want, have) {
			return rcodeError(dns.RcodeNXRrset)
		}
	}
	return nil
}

func covers(records, others []dns.RR) bool {
	return !slices.ContainsFunc(others, func(rr dns.RR) bool { return !contains(records, rr) })
}

// requirePresence checks that a name or a set exists, for class ANY, or that it does not, for class NONE.
func (e *edit) requirePresence(name string, h *dns.RR_Header) error {
	exists, missing, unwanted := len(e.get(name, h.Rrtype)) > 0, dns.RcodeNXRrset, dns.RcodeYXRrset
	if h.Rrtype == dns.TypeANY {
		exists, missing, unwanted = len(e.types(name)) > 0, dns.RcodeNameError, dns.RcodeYXDomain
	}
	switch {
	case h.Rdlength != 0 || h.Class != dns.ClassANY && h.Class != dns.ClassNONE:
		return rcodeError(dns.RcodeFormatError)
	case h.Class == dns.ClassANY && !exists:
		return rcodeError(missing)
	case h.Class == dns.ClassNONE && exists:
		return rcodeError(unwanted)
	}
	return nil
}

// update stages one record of an update. The RFC has some that break the zone's rules passed over in silence.
func (e *edit) update(rr dns.RR) error {
	h := rr.Header()
	name, err := e.subject(rr)
	switch {
	case err != nil:
		return err
	case h.Class == dns.ClassINET:
		return e.updateAdd(name, rr)
	case h.Class == dns.ClassNONE && h.Ttl == 0:
		if rr, err = normal(rr); err != nil {
			return err
		}
		held := e.get(name, h.Rrtype)
		if left := without(held, rr); len(left) < len(held) && (len(left) > 0 || !e.isVital(name, h.Rrtype)) {
			e.stage(name, h.Rrtype, left)
		}
	case h.Class == dns.ClassANY && h.Ttl == 0 && h.Rdlength == 0 && (h.Rrtype == dns.TypeANY || !zone.IsMeta(h.Rrtype)):
		for _, kind := range e.types(name) {
			if (h.Rrtype == kind || h.Rrtype == dns.TypeANY) && !e.isVital(name, kind) {
				e.stage(name, kind, nil)
			}
		}
	default:
		return rcodeError(dns.RcodeFormatError)
	}
	return nil
}

func (e *edit) updateAdd(name string, rr dns.RR) error {
	rr, err := normal(rr)
	if err != nil {
		return err
	}
	kind := rr.Header().Rrtype
	held := e.get(name, kind)
	switch {
	case e.zoneState.DNSKEY != nil && zone.IsProof(kind):
		return rcodeError(dns.RcodeRefused)
	case e.clash(name, kind) != 0, kind == dns.TypeSOA && (held == nil || !zone.Later(zone.Serial(rr), zone.Serial(held[0]))):
		return nil
	case zone.IsSingle(kind):
		held = nil
	}
	return e.put(name, kind, with(held, rr))
}
