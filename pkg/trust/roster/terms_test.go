package roster

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const ana = "ana@example.com"

// at moves the clock of a node that has been running all along.
func (o *office) at(now time.Time) {
	before := o.Roster
	o.Roster, o.clock = o.At(now.UnixMilli(), 0), now
	o.journal.Note(before, o.Roster, o.member.id, now.UnixMilli())
}

func (o *office) boss() Admin { return must(o.Admin(o.admin, o.clock)) }

// inviteOn returns one that expires in an hour.
func (o *office) inviteOn(t Terms, uses int) invite {
	secret := newKey()
	s := must(o.boss().InviteOn(secret.id, t, o.clock.Add(time.Hour), uses))
	o.learn(s)
	return invite{s, secret}
}

// request has a member answer a newcomer, as an honest one does.
func (o *office) request(witness key, i invite, newcomer key) (*Statement, error) {
	w, err := o.Witness(witness, must(o.network.Dated(o.join(i, newcomer), newcomer, o.clock)), o.clock)
	if err == nil {
		o.learn(w)
	}
	return w, err
}

func (o *office) enter(i invite) key {
	newcomer := newKey()
	must(o.request(o.member, i, newcomer))
	return newcomer
}

func TestAMembershipEndsAndIsRenewed(t *testing.T) {
	o, friend := newOffice(), newKey()
	i := o.inviteOn(Terms{Until: minute(30).UnixMilli()}, 2)
	contractor := o.enter(i)
	must(o.request(contractor, o.invite(1), friend))
	if o.at(minute(30).Add(-time.Millisecond)); !o.has(contractor) || o.Needs() != protocol.FormatTeams {
		t.Fatal("it is out early, or the first release would be let in")
	}
	if o.at(minute(30)); o.has(contractor) || !o.has(friend) {
		t.Errorf("the contractor is a member: %t, and the one that it witnessed: %t", o.has(contractor), o.has(friend))
	}
	if _, err := o.request(o.member, i, newKey()); !errors.Is(err, ErrExpired) {
		t.Errorf("its invite gives %v", err)
	}

	// Each of the two is now the other's witness.
	must(o.request(friend, o.inviteOn(Terms{Until: minute(90).UnixMilli()}, 1), contractor))
	stranger := New(o.network, Memory{Time: o.Time()}, o.Proof(contractor.id)...)
	if m, _ := stranger.Member(contractor.id); !o.has(contractor) || m.Until != minute(90).UnixMilli() {
		t.Errorf("on a new invite it is a member: %t, and its proof shows %+v", o.has(contractor), m)
	}
	o.learn(must(o.as(o.admin).PinOn(contractor.id, "", Terms{Until: minute(40).UnixMilli()}))) // by a clock that is behind
	o.learn(must(o.boss().Pin(contractor.id, "", []string{"dev"})))
	if o.at(minute(40)); o.has(contractor) {
		t.Error("a later pin does not shorten it, or new tags lift the expiry")
	}
	if _, err := o.boss().PinOn(o.admin.id, "", Terms{Until: minute(99).UnixMilli()}); err == nil {
		t.Error("an admin can be made to expire")
	}
}

func TestRevokingAPersonEndsWhatTheAdminHasNotSeen(t *testing.T) {
	o := newOffice()
	open := o.inviteOn(Terms{User: ana}, 5)
	laptop, colleague := o.enter(open), o.enter(o.inviteOn(Terms{User: "bo@example.com"}, 1))
	far := o.spread(nil)
	unseen := far.inviteOn(Terms{User: ana}, 2)
	phone := far.enter(unseen)

	o.at(minute(1))
	all := must(o.boss().RevokeUser(ana, func(peer.ID) string { return "" }))
	if far.learn(all[0]); far.has(laptop) || far.has(phone) || !far.has(colleague) {
		t.Errorf("after one statement: laptop %t, phone %t, colleague %t", far.has(laptop), far.has(phone), far.has(colleague))
	}
	far.learn(all...)
	for _, i := range []invite{open, unseen} {
		liars := newKey()
		if _, err := far.request(far.member, i, newKey()); !errors.Is(err, ErrWithdrawn) {
			t.Errorf("an invite gives %v", err)
		} else if far.learn(far.vouch(far.member, i, liars, minute(2))); far.has(liars) {
			t.Error("a lying witness gets a device in")
		}
	}
	if far.Revocation(laptop.id) == nil || !far.has(far.enter(far.inviteOn(Terms{User: ana}, 1))) {
		t.Error("the laptop is not revoked for good, or the person cannot be invited again")
	}
}

func TestRevokingOneLeavesTheInviteOnlyIfAsked(t *testing.T) {
	o := newOffice()
	i := o.invite(5)
	o.learn(must(o.boss().RevokeAlone(o.enter(i).id, "")))
	o.learn(must(o.boss().Revoke(o.enter(i).id, "")))
	if _, err := o.request(o.member, i, newKey()); !errors.Is(err, ErrWithdrawn) {
		t.Errorf("the invite gives %v", err)
	}
}

func TestASuccessorEndsItsPredecessorForGood(t *testing.T) {
	o := newOffice()
	old := o.enter(o.invite(1))
	m, _ := o.Member(old.id)
	i := o.inviteOn(m.Succeeding(), 1)
	if !o.has(old) {
		t.Error("it is out before its successor has come")
	}
	heir := o.enter(i)
	if m, _ := o.Member(heir.id); o.has(old) || !slices.Equal(m.Tags, []string{"guest"}) {
		t.Errorf("the old one is a member: %t, and the new one is %+v", o.has(old), m)
	}
	o.learn(must(o.boss().Revoke(heir.id, "")))
	if _, err := o.boss().Pin(old.id, "", nil); err == nil || o.has(old) {
		t.Error("it can come back")
	}
	if _, err := o.boss().InviteOn(newKey().id, Terms{Replaces: []peer.ID{o.admin.id}}, minute(9), 1); err == nil {
		t.Error("an admin can be replaced, and stay an admin")
	}
}

func TestUndoingATheftRestoresTerms(t *testing.T) {
	for name, since := range map[string]time.Time{"with its time": stolenAt, "without": {}} {
		t.Run(name, func(t *testing.T) {
			o := newOffice()
			o.at(minute(90))
			contractor := o.enter(o.inviteOn(Terms{User: ana, Until: minute(500).UnixMilli()}, 1))
			server, desk := o.enter(o.inviteOn(Terms{}, 1)), o.enter(o.inviteOn(Terms{}, 1))
			gone := o.enter(o.inviteOn(Terms{Until: minute(95).UnixMilli()}, 1))
			o.at(minute(99))
			runner := o.enter(o.inviteOn(Terms{Lease: DefaultLease.Milliseconds()}, 9))

			o.at(stolenAt)
			impostor := o.enter(o.inviteOn(Terms{Replaces: []peer.ID{server.id}}, 1))
			o.learn(must(o.boss().PinOn(desk.id, "", Terms{Until: 1})))
			o.learn(must(o.boss().RevokeUser(ana, func(peer.ID) string { return "" }))...)
			o.learn(must(o.as(o.root).Undo(must(o.Assess(o.journal, Theft{Admin: o.admin.id, Since: since, Self: o.member.id, Keep: []peer.ID{server.id}}))))...)

			m, _ := o.Member(contractor.id)
			if m.User != ana || m.Until != minute(500).UnixMilli() || !o.has(server) || !o.has(desk) || !o.has(runner) || o.has(impostor) || o.has(gone) {
				t.Errorf("contractor %+v, server %t, desk %t, runner %t, impostor %t, expired %t", m, o.has(server), o.has(desk), o.has(runner), o.has(impostor), o.has(gone))
			}
			if o.at(minute(104)); o.has(runner) {
				t.Error("the runner has become a lasting member")
			}
		})
	}
}

func TestRecoveryKeepsTerms(t *testing.T) {
	recovery, next := newKey(), newKey()
	o := newOfficeWith(recovery.id)
	o.at(minute(1))
	contractor, old := o.enter(o.inviteOn(Terms{User: ana, Until: minute(9).UnixMilli()}, 1)), o.enter(o.invite(1))
	heir, runner := o.enter(o.inviteOn(Terms{Replaces: []peer.ID{old.id}}, 1)), o.enter(o.inviteOn(Terms{Lease: DefaultLease.Milliseconds()}, 9))
	o.at(minute(3))
	o.learn(must(must(o.Assess(o.journal, Theft{Since: minute(2), Self: o.member.id})).Replace(recovery, next, minute(3)))...)
	o.learn(must(o.Renew(runner)))
	if o.at(minute(7)); !o.has(contractor) || !o.has(heir) || o.has(old) || !o.has(runner) {
		t.Errorf("contractor %t, heir %t, its predecessor %t, runner %t", o.has(contractor), o.has(heir), o.has(old), o.has(runner))
	}
	if o.at(minute(9)); o.has(contractor) || o.has(runner) {
		t.Error("an end has been lost")
	}
}

func TestNoDateIsTheLastWord(t *testing.T) {
	entry := Remove{Bucket: "notes", Key: "k", Owner: newKey().id}
	for name, sign := range map[string]func(*office, Admin) (*Statement, error){
		"pin":      func(o *office, a Admin) (*Statement, error) { return a.Pin(o.member.id, "", nil) },
		"removal":  func(_ *office, a Admin) (*Statement, error) { return a.Remove(entry) },
		"rotation": func(_ *office, a Admin) (*Statement, error) { return a.Rotate(func(ID) string { return "" }, 0) },
	} {
		for _, last := range []int64{math.MaxInt64, math.MaxInt64 - 1, maxSerial + minute(0).UnixMilli() - 1} {
			o := newOffice()
			planted := must(sign(o, must(o.Admin(o.admin, time.UnixMilli(last)))))
			o.learn(planted)
			for i := range 3 {
				s, err := sign(o, must(o.Admin(o.root, minute(1+i))))
				if err == nil && s.Time <= last+min(int64(i), math.MaxInt64-last) || err != nil && !errors.Is(err, errMisdated) {
					t.Fatalf("a %s after one dated %d has no effect, and gives %v", name, last, err)
				} else if err == nil {
					o.learn(s)
				}
			}
			o.learn(must(o.as(o.root).Undo(must(o.Assess(o.journal, Theft{Admin: o.admin.id, Self: o.member.id}))))...)
			if _, err := sign(o, must(o.Admin(o.root, minute(9)))); err != nil || o.Has(planted.id) || !o.has(o.member) {
				t.Errorf("after the undoing, the %s dated %d stands: %t, and the next gives %v", name, last, o.Has(planted.id), err)
			}
		}
	}
}

func TestAMemberThatIsToBeReplacedBecomesNoAdmin(t *testing.T) {
	o := newOffice()
	i := o.inviteOn(Terms{Replaces: []peer.ID{o.member.id}}, 1)
	if _, err := o.as(o.root).Appoint(o.member.id); err == nil {
		t.Error("its key would stay an admin's once it is replaced")
	}
	o.learn(must(o.boss().Withdraw(i.id)))
	o.learn(must(o.as(o.root).Appoint(o.member.id)))
}
