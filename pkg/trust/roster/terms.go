package roster

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// maxReplaces bounds the line of predecessors whose rights a member has.
const maxReplaces = 64

// Terms are what a member gets on joining.
type Terms struct {
	Tags []string `json:",omitempty"`
	// Serial is that of the policy at the time. The member accepts no traffic
	// under an older one, so withholding the policy from it opens nothing.
	Serial uint64 `json:",omitempty"`

	User  string `json:",omitempty"` // the person that it belongs to, as policy.ParseUser spells that
	Until int64  `json:",omitempty"` // when it ends, in Unix milliseconds
	// Lease makes the member ephemeral: it ends so many milliseconds after its last Renewal.
	Lease int64 `json:",omitempty"`

	HostName string `json:",omitempty"` // overrules the name that it gives itself
	Address  string `json:",omitempty"` // is reserved for it
	// Replaces lists the keys, the latest last, that end when this one joins, and whose rights it has.
	Replaces []peer.ID `json:",omitempty"`
	// Relays are the members through which a guest comes in.
	Relays []peer.ID `json:",omitempty"`
}

// Ephemeral reports whether the member vanishes soon after it goes off line.
func (t Terms) Ephemeral() bool { return t.Lease != 0 }

// beyondFirstFormat reports whether the first release cannot read the terms.
func (t Terms) beyondFirstFormat() bool {
	return t.User != "" || t.Until != 0 || t.Ephemeral() || t.HostName != "" || t.Address != "" || len(t.Replaces) > 0 || t.IsGuest()
}

// Succeeding returns the terms on which another key takes m's place.
func (m Member) Succeeding() Terms {
	t := m.Signed()
	t.Replaces = append(slices.Clone(t.Replaces[max(len(t.Replaces)+1-maxReplaces, 0):]), m.ID)
	return t
}

// Signed returns the terms of a member, or of a former one, without the end that a successor or the revocation of its person has put to them.
func (m Member) Signed() Terms {
	switch t := m.Terms; {
	case m.Ending == nil:
		return t
	case m.basis.Pin != nil:
		return m.basis.Pin.Terms
	case m.basis.Login != nil:
		return t
	default:
		t.Until = m.basis.invite().Invite.Until
		return t
	}
}

// granted returns when an admin signed the member's terms.
func (m Member) granted() int64 {
	if m.basis.Witness {
		return m.basis.invite().Time
	}
	return m.basis.Time
}

// Time returns the moment, in Unix milliseconds, at which the roster holds.
func (r *Roster) Time() int64 { return r.memory.Time }

// Deadlines lists the times, past ones too, at which the roster changes by itself. Do not change the slice.
func (r *Roster) Deadlines() []int64 { return r.deadlines }

// passed reports whether a deadline has come, and notes it.
func (r *Roster) passed(deadline int64) bool {
	r.deadlines = append(r.deadlines, deadline)
	return deadline <= r.memory.Time
}

// Crosses reports whether any of the deadlines lies between two times, in either order.
func Crosses(deadlines []int64, a, b int64) bool {
	return slices.ContainsFunc(deadlines, func(deadline int64) bool { return (deadline <= a) != (deadline <= b) })
}

// At returns the roster with those as its Memory.Time and Memory.Awake.
func (r *Roster) At(now, awake int64) *Roster {
	next := *r
	if next.memory.Time, next.memory.Awake = now, awake; Crosses(r.deadlines, r.memory.Time, now) {
		return New(r.network, next.memory, r.kept...)
	}
	return &next
}

// Former returns the last terms of a key that has expired, or has been replaced or revoked.
func (r *Roster) Former(id peer.ID) (Member, bool) {
	m, ok := r.former[id]
	return m, ok
}

// Ended lists the keys that have expired or been replaced, and are not revoked, in order of joining.
func (r *Roster) Ended() []Member {
	ended := slices.DeleteFunc(slices.Collect(maps.Values(r.former)), func(m Member) bool { return r.revoked[m.ID] != nil })
	slices.SortFunc(ended, Member.compare)
	return ended
}

func (m Member) compare(other Member) int {
	return cmp.Or(cmp.Compare(m.Since, other.Since), cmp.Compare(m.ID, other.ID))
}

// Known returns the terms that a key has, or had.
func (r *Roster) Known(id peer.ID) (Member, bool) {
	if m, isMember := r.members[id]; isMember {
		return m, true
	}
	return r.Former(id)
}

// Replaced reports whether another key has taken a key's place, which is for good.
func (r *Roster) Replaced(id peer.ID) bool { return r.replaced[id] != nil }

// noteSuccession takes in a statement that admits heir on those terms.
func (r *Roster) noteSuccession(s *Statement, heir peer.ID, t Terms) {
	for _, id := range t.Replaces {
		if id != heir {
			r.replaced[id] = cmp.Or(r.replaced[id], s)
		}
	}
}

// disowned returns the revocation of a person that ends terms granted at that time, or nil.
func (r *Roster) disowned(t Terms, granted int64) *Statement {
	if s := r.revokedUsers[t.User]; s != nil && granted <= s.Time {
		return s
	}
	return nil
}

// renews reports whether a member's use of a further invite replaces its terms:
// if those are to end, and the invite is an admin's later word.
func (r *Roster) renews(m Member, invite *Statement) bool {
	return (m.Until != 0 || r.disowned(m.Terms, m.granted()) != nil) && invite.Time > m.granted()
}

// endMemberships comes after all are seated, so that those whom a member has witnessed outlast it.
func (r *Roster) endMemberships() {
	for id, m := range r.members {
		if m.Ending = cmp.Or(r.replaced[id], r.disowned(m.Terms, m.granted())); m.Ending != nil {
			m.Until = min(cmp.Or(m.Until, m.Ending.Time), m.Ending.Time)
		} else if m.Until != 0 && r.passed(m.Until) {
			m.Ending = m.basis
		} else {
			continue
		}
		r.former[id] = m
		delete(r.members, id)
	}
}

// after has the admin sign later than a time, whatever its clock says. It signs nothing after one that
// is meant to be the last. That limit moves with the clock, so no date leaves room for only one more.
func (a Admin) after(at int64) Admin {
	switch {
	case at < a.now.UnixMilli():
	case at-a.clock > maxSerial:
		a.misdated = true
	default:
		a.now = time.UnixMilli(at + 1)
	}
	return a
}

// granting returns the terms with today's serial, and the admin as it must sign them.
func (a Admin) granting(t Terms) (Admin, Terms) {
	if s := a.roster.revokedUsers[t.User]; s != nil {
		a = a.after(s.Time)
	}
	t.Serial = a.roster.leastSerial()
	return a, t
}

// PinOn admits a key, or sets all the terms of a member.
func (a Admin) PinOn(id peer.ID, name string, t Terms) (*Statement, error) {
	m, known := a.roster.Known(id)
	switch {
	case a.roster.revoked[id] != nil:
		return nil, errors.New("that key is revoked for good: run `edgevpn identity reset` on its host, and invite it again")
	case a.roster.Replaced(id):
		return nil, errors.New("another machine has taken that key's place: run `edgevpn identity reset` on its host, and invite it again")
	case m.Ephemeral() || t.Ephemeral():
		return nil, errors.New("an ephemeral member has the name that it gave and the terms of its invite: revoke it, or let it join on another")
	case t.Until != 0 && a.roster.admins[id] != nil:
		return nil, errors.New("an admin's membership cannot expire, since its key could renew it: run `edgevpn admin remove` first")
	case known:
		a = a.after(m.granted()) // the latest terms count
	}
	// New tags make no member of a guest, which would then be given the ledger. Nor of one whose use of its invite is held.
	if _, invited := a.roster.Guests()[id]; (m.IsGuest() || !known && invited) && !t.IsGuest() {
		t.Tags = append(slices.Clone(t.Tags), protocol.GuestTag)
	}
	a, t = a.granting(t)
	return a.sign(Body{Pin: &Pin{id, name, t}})
}

// RevokeUser removes a person's devices for good, and closes their invites. The first
// statement ends them all, those that this node has not heard of too. A later invite is valid.
func (a Admin) RevokeUser(user string, name func(peer.ID) string) ([]*Statement, error) {
	r, v := a.roster, Revoke{User: user}
	for id, s := range r.invites {
		if s.Invite.User != user {
			continue
		}
		// A closed one too, since any later invite lets the person sign in again.
		if a = a.after(s.Time); r.closures[id] == nil {
			v.Invites = append(v.Invites, id)
		}
	}
	devices := slices.DeleteFunc(slices.Concat(r.Members(), r.Ended()), func(m Member) bool { return m.User != user })
	for _, m := range devices {
		a = a.after(m.granted())
	}
	a.misdated = false // what has such a date is revoked by its key or its ID
	first, err := a.revoke(v)
	all := []*Statement{first}
	for _, m := range devices {
		s, failure := a.Revoke(m.ID, name(m.ID))
		all, err = append(all, s), cmp.Or(err, failure)
	}
	return all, err
}
