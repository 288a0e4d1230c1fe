package roster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Theft is what an operator knows about a stolen key, and has chosen.
type Theft struct {
	// Admin is the stolen admin, or "" for the first admin key.
	Admin peer.ID
	// Since is the earliest that it may have been stolen. If it is zero, the
	// members and the policy stay as they are, and only revocations are void.
	Since time.Time
	// Keep are members whoever admitted or revoked them, and Drop are revoked.
	Keep, Drop []peer.ID
	// KeepPolicy lets the policy in force stand, whenever it came.
	KeepPolicy bool

	Self  peer.ID            // the operator's node, which is kept unless it is dropped
	Names map[peer.ID]string // by which to list the revoked
}

// Fate is what becomes of a key that the theft bears on.
type Fate struct {
	Member        // as it will be, or else as it was
	Seen    int64 // when this node first saw it admitted so; zero if that is not recorded
	Was     bool  // it is a member now
	Stays   bool  // it is one afterwards
	Dropped bool  // it is revoked for good
}

// Plan says what stands after a theft. It goes by when this node saw each
// statement. The decision that follows from it lists the outcome, so other
// nodes need no record of their own to agree.
type Plan struct {
	Theft
	Fates []Fate
	// Policy is the one in force afterwards, or nil for none.
	Policy *Statement
	// Closed means that this node cannot tell which policy was in force at
	// Since, so members accept no traffic until an admin applies one.
	Closed bool
	// Undated means that this node's record begins after Since, so that it has
	// had to believe the signers' dates for what came before.
	Undated bool

	roster  *Roster
	journal *Journal
	all     []*Statement // that have ever counted here
	exposed idSet        // invites whose secret the thief may have
	stands  *Roster      // what is to stand, before the decision itself
}

// Assess works out what stands after a theft.
func (r *Roster) Assess(j *Journal, t Theft) (*Plan, error) {
	p := &Plan{Theft: t, roster: r, journal: j, all: slices.Concat(r.accepted(), j.Former()), exposed: idSet{}}
	if t.Admin != "" && p.appointments() == nil {
		return nil, errors.New("that member never was an admin")
	} else if i := slices.IndexFunc(t.Keep, func(id peer.ID) bool { return slices.Contains(t.Drop, id) }); i >= 0 {
		return nil, fmt.Errorf("%s cannot be both kept and dropped", t.Keep[i])
	}
	p.all = slices.DeleteFunc(p.all, p.premature)
	for _, s := range p.all {
		if s.Witness && (p.tainted(s.invite()) || s.Under.Signer == t.Admin) {
			p.exposed[s.invite().id] = true
		}
	}
	p.Undated = !t.Since.IsZero() && t.Since.UnixMilli() < j.Start

	// Everybody whom the operator could keep.
	widest := p.evaluate(func(s *Statement) bool { return !p.removes(s) || !p.tainted(s) })
	for id, m := range widest.former {
		if s := widest.replaced[id]; s != nil && widest.revoked[id] == nil && p.doubts(s) {
			m.Terms, m.Ending = m.Signed(), nil
			widest.members[id] = m
		}
	}
	for _, id := range t.Keep {
		if _, possible := widest.members[id]; !possible {
			return nil, fmt.Errorf("%s cannot be kept: it never was a member, or another admin has removed it", id)
		}
	}
	if !slices.Contains(t.Drop, t.Self) {
		p.Keep = append(slices.Clone(t.Keep), t.Self)
	}
	revocation := r.revoked[t.Admin]
	if t.Admin != "" && (!slices.Contains(p.Keep, t.Admin) || revocation != nil && !p.tainted(revocation)) {
		p.Drop = append(slices.Clone(t.Drop), t.Admin)
	}
	p.chooseStatements(widest)
	p.choosePolicy()
	p.listFates(widest)
	return p, nil
}

func (p *Plan) appointments() (ids []ID) {
	for _, s := range p.roster.kept {
		if s.Appoint != nil && s.Appoint.Peer == p.Admin {
			ids = append(ids, s.id)
		}
	}
	return ids
}

// premature reports whether s is an earlier answer to the same theft. What that
// has listed as standing may be the thief's work, in place of what the thief had voided.
func (p *Plan) premature(s *Statement) bool {
	return s.Revoke != nil && s.Revoke.Admins != nil && !p.Since.IsZero() && p.Seen(s) >= p.Since.UnixMilli() &&
		slices.ContainsFunc(p.appointments(), func(id ID) bool { return slices.Contains(s.Revoke.Admins, id) })
}

// tainted reports whether the thief could have signed an admin's statement.
func (p *Plan) tainted(s *Statement) bool {
	if s.Login != nil {
		return false // it stands or falls with the policy
	} else if p.Admin != "" {
		return !s.byRoot() && s.Signer == p.Admin
	}
	// The first key makes admins, and is kept beside an admin's own, so no signer is above doubt.
	return !s.replacesRoot() && s.binds() == "" && !p.journal.Sightings[s.id].Local
}

// doubts reports whether any statement, a use of an invite too, could be the thief's work.
func (p *Plan) doubts(s *Statement) bool {
	return s.Witness && p.exposed[s.invite().id] || !s.Witness && p.tainted(s)
}

// removes reports whether a statement puts members out: a revocation, or a pin with an expiry that has come.
func (p *Plan) removes(s *Statement) bool {
	return s.Revoke != nil || s.Pin != nil && s.Pin.Until != 0 && s.Pin.Until <= p.roster.Time()
}

// ousts reports whether a statement would keep out a key that the operator keeps.
func (p *Plan) ousts(s *Statement) bool {
	var ousted []peer.ID
	switch {
	case s.Revoke != nil:
		ousted = []peer.ID{s.Revoke.Peer}
	case p.removes(s):
		ousted = []peer.ID{s.Pin.Peer}
	case s.Pin != nil:
		ousted = s.Pin.Replaces
	case s.Witness:
		ousted = s.invite().Invite.Replaces
	}
	return slices.ContainsFunc(ousted, func(id peer.ID) bool { return slices.Contains(p.Keep, id) })
}

// suspect reports whether a statement is void unless the operator says otherwise.
func (p *Plan) suspect(s *Statement) bool {
	switch {
	case !p.doubts(s):
		return false
	case s.Opaque(), s.Vouch != nil, s.Time > maxSerial, s.Witness && s.invite().Time > maxSerial,
		s.Policy != nil && s.Policy.Serial > maxSerial, s.Pin != nil && s.Pin.Serial > maxSerial:
		return true
	case p.Since.IsZero():
		return p.removes(s) || s.Remove != nil
	}
	seen := p.Seen(s)
	if seen == 0 {
		seen = min(s.Time, p.journal.Start)
	}
	return seen >= p.Since.UnixMilli()
}

// evaluate returns the roster that follows from some of the statements. A seat
// that this node has seen settled does not depend on which.
func (p *Plan) evaluate(stands func(*Statement) bool) *Roster {
	r := blank(p.roster.network, p.roster.memory)
	for _, s := range p.all {
		switch {
		case s.Witness && p.roster.Has(s.id):
			r.confirm(s, []ID{seat(s.Under)})
		case s.Revoke != nil:
			r.confirm(s, s.Revoke.Seats)
		default:
			r.confirm(s, s.Confirm)
		}
	}
	return r.evaluate(slices.DeleteFunc(slices.Clone(p.all), func(s *Statement) bool { return !stands(s) }))
}

func (p *Plan) chooseStatements(widest *Roster) {
	chosen := idSet{}
	stands := func(s *Statement) bool {
		if p.ousts(s) && p.doubts(s) {
			return false
		}
		return chosen[s.id] || !p.suspect(s)
	}
	p.stands = p.evaluate(stands)
	for _, id := range p.Keep {
		m, possible := widest.members[id]
		if _, already := p.stands.members[id]; possible && !already {
			chosen[m.basis.id] = true
		}
	}
	p.stands = p.evaluate(stands)
}

func (p *Plan) choosePolicy() {
	now := p.roster.Policy()
	if p.KeepPolicy && now != nil {
		p.Policy = now
		return
	}
	// If what remains was out of force before the theft, the journal has lost its successor.
	since := int64(longAgo + 1)
	if !p.Since.IsZero() {
		since = p.Since.UnixMilli()
	}
	if p.Policy = p.stands.Policy(); p.Policy != nil {
		ended := p.journal.Sightings[p.Policy.id].Ended
		p.Closed = ended != 0 && ended < since
	} else if now != nil || p.roster.Behind("") {
		none, seen := p.journal.Sightings[noPolicy]
		p.Closed = !seen || !p.Since.IsZero() && none.Seen > since || none.Ended != 0 && none.Ended < since
	}
	if p.Closed {
		p.Policy = nil
	}
}

func (p *Plan) listFates(widest *Roster) {
	all := maps.Clone(widest.members)
	maps.Copy(all, p.roster.members)
	maps.Copy(all, p.stands.members)
	for id, m := range all {
		f := Fate{Member: m, Seen: p.Seen(m.basis), Dropped: slices.Contains(p.Drop, id)}
		before, was := p.roster.members[id]
		_, stands := p.stands.members[id]
		_, possible := widest.members[id]
		f.Was, f.Stays = was, !f.Dropped && (stands || possible && slices.Contains(p.Keep, id))
		doubtful := p.exposed[m.Invite] || m.basis.Pin != nil && p.tainted(m.basis)
		if doubtful || f.Was != f.Stays || p.roster.Replaced(id) || was && before.basis.id != m.basis.id {
			p.Fates = append(p.Fates, f)
		}
	}
	slices.SortFunc(p.Fates, func(a, b Fate) int { return cmp.Or(cmp.Compare(a.Seen, b.Seen), a.basis.compare(b.basis)) })
}

// Seen returns when this node first saw a statement, or zero if that is not recorded.
func (p *Plan) Seen(s *Statement) int64 { return p.journal.Sightings[journalKey(s)].Seen }
