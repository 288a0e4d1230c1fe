package roster

import (
	"testing"
	"time"
)

// learnLarge takes a statement in as if it had the largest size.
func (o *office) learnLarge(s *Statement, text []byte) {
	s.text = text
	before := o.Roster
	o.Roster = o.With(s)
	o.journal.Note(before, o.Roster, o.member.id, o.clock.UnixMilli())
}

func TestAnAdminCannotFillTheDisk(t *testing.T) {
	o, large := newOffice(), make([]byte, MaxSize)
	honest := o.enter(o.invite(1))
	o.at(minute(1))
	o.learn(must(o.boss().sign(Body{Revoke: &Revoke{Invites: []ID{o.members[honest.id].Invite}}})))
	check := func(what string, statements []*Statement) {
		t.Helper()
		if size := len(statements); size > maxRoom/MaxSize+16 {
			t.Errorf("there are %d statements %s", size, what)
		}
	}
	for range 3 {
		o.at(o.clock.Add(time.Second))
		i := o.invite(MaxUses)
		for range maxRoom/MaxSize + 20 {
			o.learnLarge(o.vouch(o.admin, i, newKey(), minute(1)), large)
		}
		check("with the uses of its invite", o.Statements())
		o.learn(must(o.boss().sign(Body{Revoke: &Revoke{Invites: []ID{i.id}}})))
	}
	check("that it has voided", o.journal.Former())
	for i := range byte(maxRoom/MaxSize + 20) {
		o.learnLarge(must(o.boss().Endorse([]ID{{i}})), large)
	}
	check("with its own", o.Statements())

	o.learn(must(o.as(o.root).Undo(must(o.Assess(o.journal, Theft{Admin: o.admin.id, Since: minute(1), Self: o.member.id}))))...)
	if !o.has(honest) || o.has(o.admin) || len(o.Statements()) > 16 {
		t.Errorf("after the undoing: the earlier member %t, the admin %t, and %d statements", o.has(honest), o.has(o.admin), len(o.Statements()))
	}
}
