package roster

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// IsGuest reports whether the member gets an extract in place of the token and the ledger.
func (t Terms) IsGuest() bool { return slices.Contains(t.Tags, protocol.GuestTag) }

// Admits returns the key that a Pin or a Join is for, its terms, and when an admin
// signed those. The key is "" for any other statement.
func (s *Statement) Admits() (id peer.ID, t Terms, granted int64) {
	switch {
	case s.Pin != nil:
		return s.Pin.Peer, s.Pin.Terms, s.Time
	case s.Join != nil:
		return s.Signer, s.invite().Invite.Terms, s.invite().Time
	}
	return "", t, 0
}

// admission returns the Pin or the Join in a statement, or else the statement.
func (s *Statement) admission() *Statement {
	if s.Witness {
		return s.Under
	}
	return s
}

// Guests returns the keys that are or were guests, each with the relays that an admin has last named for it.
func (r *Roster) Guests() map[peer.ID][]peer.ID {
	relays, latest := map[peer.ID][]peer.ID{}, map[peer.ID]int64{}
	for _, s := range r.kept {
		id, t, granted := s.admission().Admits()
		if m, isMember := r.members[id]; t.IsGuest() && granted >= latest[id] && (!isMember || m.IsGuest()) {
			relays[id], latest[id] = t.Relays, granted
		}
	}
	return relays
}

// ExpectsGuests reports whether an admin has invited or admitted any.
func (r *Roster) ExpectsGuests() bool {
	return slices.ContainsFunc(r.kept, func(s *Statement) bool {
		_, t, _ := s.admission().Admits()
		return t.IsGuest() || s.Invite != nil && s.Invite.IsGuest()
	})
}

// HasSeat reports whether this node has accepted a Join.
func (r *Roster) HasSeat(join *Statement) bool { return r.memory.Seats[seat(join)] != ID{} }

// Corrections returns what a guest must learn if it takes keys for members by those
// statements: the revocations and the later terms of these keys, and of no others.
func (r *Roster) Corrections(believed []ID) (all []*Statement) {
	asked, admissions := setOf(believed), r.Admissions()
	if gained := r.memory.Recovery; gained != "" && r.binding(gained) != nil {
		all = append(all, r.binding(gained)) // so that a thief's comes too late
	}
	for _, s := range r.kept {
		id, _, _ := s.admission().Admits()
		if id == "" || !asked[s.admission().id] {
			continue
		}
		if all = append(all, admissions[id]); r.revoked[id] != nil {
			all = append(all, r.revoked[id])
		} else if ending := r.former[id].Ending; ending != nil && ending.Login == nil {
			all = append(all, ending.admission())
		}
	}
	return slices.DeleteFunc(all, func(s *Statement) bool { return s == nil })
}

// RulesID returns what an admin endorses to vouch for the parts of a policy. It changes with
// each decision that overrules an admin, so that none of a thief's outlasts that.
func (r *Roster) RulesID(rules protocol.ExtractRules) ID {
	overrulings := idsOf(r.Overrulings())
	slices.SortFunc(overrulings, compareIDs)
	text := []byte("edgevpn guest rules v1\x00")
	for _, number := range []uint64{rules.Serial, uint64(rules.Time), uint64(len(overrulings))} {
		text = binary.BigEndian.AppendUint64(text, number)
	}
	for _, id := range slices.Concat(overrulings, rules.Hashes) {
		text = append(text, id[:]...)
	}
	return sha256.Sum256(text)
}

// Stands reports whether a Pin or a Join still counts, by the admins' decisions that r has.
func (r *Roster) Stands(admission *Statement) bool {
	if admission.Join == nil {
		return admission.Pin != nil && r.counts(admission)
	}
	invite := admission.invite()
	return r.counts(invite) && inAll(r.closures[invite.id], seat(admission))
}

// Extract returns a guest's roster at a time: r, which has only admins' decisions, with the members
// that some admissions show, one for each key. Witnesses would name other members, so a Join counts without one.
// signedIn has the terms of those that rest on a sign-in. Neither With nor At keeps these members.
func (r *Roster) Extract(now int64, admissions []*Statement, signedIn map[peer.ID]Terms) *Roster {
	next := *r
	next.memory.Time, next.floor, next.deadlines = now, 0, nil
	next.members, next.former, next.replaced = map[peer.ID]Member{}, map[peer.ID]Member{}, maps.Clone(r.replaced)
	for _, s := range slices.SortedFunc(slices.Values(admissions), (*Statement).compare) {
		if !r.Stands(s) {
			continue
		}
		m := Member{basis: s}
		if m.ID, m.Terms, m.Since = s.Admits(); s.Join != nil {
			m.basis = &Statement{Body: Body{Witness: true}, Time: m.Since, Under: s}
		}
		m.Serial = 0 // a guest has no policy to compare it with
		if next.noteSuccession(m.basis, m.ID, m.Terms); r.revoked[m.ID] == nil {
			next.members[m.ID] = m
		}
	}
	next.endMemberships()
	for id, t := range signedIn {
		if _, isMember := next.members[id]; !isMember && r.revoked[id] == nil && !next.Replaced(id) && !next.passed(t.Until) {
			next.members[id] = Member{ID: id, Terms: t, basis: new(Statement)}
		}
	}
	return &next
}
