package roster

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type key struct {
	crypto.PrivKey
	id peer.ID
}

func newKey() key {
	private, _, err := crypto.GenerateEd25519Key(nil)
	return key{private, must(peer.IDFromPrivateKey(must(private, err)))}
}

func minute(n int) time.Time { return time.Unix(1_900_000_000+60*int64(n), 0) }

// office is a network with an appointed admin and a plain member.
type office struct {
	*Roster
	root, admin, member key

	journal *Journal // the member's
	clock   time.Time
}

func newOffice() *office { return newOfficeWith("") }

func newOfficeWith(recovery peer.ID) *office {
	o := &office{root: newKey(), admin: newKey(), member: newKey(), journal: new(Journal).Clone(), clock: minute(0)}
	o.Roster = New(Network{Root: o.root.id, Recovery: recovery}, Memory{})
	root := o.as(o.root)
	o.learn(must(root.Pin(o.admin.id, "admin", nil)), must(root.Pin(o.member.id, "member", nil)), must(root.Appoint(o.admin.id)))
	return o
}

func (o *office) as(k key) Admin { return must(o.Admin(k, minute(0))) }

// learn takes statements in as they would come from a peer.
func (o *office) learn(statements ...*Statement) {
	for _, s := range statements {
		before := o.Roster
		o.Roster = o.With(must(o.network.Decode(s.Text())))
		o.journal.Note(before, o.Roster, o.member.id, o.clock.UnixMilli())
	}
}

func (o *office) has(k key) bool {
	_, isMember := o.Member(k.id)
	return isMember
}

type invite struct {
	*Statement
	secret key
}

// invite returns one that expires at minute 60.
func (o *office) invite(uses int) invite {
	secret := newKey()
	s := must(o.as(o.admin).Invite(secret.id, []string{"guest"}, minute(60), uses))
	o.learn(s)
	return invite{s, secret}
}

func (o *office) join(i invite, newcomer key) *Statement {
	return must(o.network.Join(i.Statement, i.secret, newcomer, "newcomer"))
}

// vouch is a witness that asks no questions.
func (o *office) vouch(witness key, i invite, newcomer key, at time.Time) *Statement {
	return must(o.network.Sign(witness, o.join(i, newcomer), at, Body{Witness: true}))
}

// forge signs what Sign would refuse to.
func (o *office) forge(k key, under *Statement, body Body) []byte {
	s, _ := o.network.Sign(k, under, minute(1), body)
	return s.Text()
}

func TestNoMemberMakesOrWidensAnInvite(t *testing.T) {
	o, friend := newOffice(), newKey()
	i, appointment := o.invite(1), o.Appointment(o.admin.id)
	wide := Body{Invite: &Invite{Key: friend.id, Expires: minute(99).UnixMilli(), Uses: 9}}
	elsewhere := o.network
	elsewhere.ID[0]++
	for what, text := range map[string][]byte{
		"a member's invite":             o.forge(o.member, nil, wide),
		"one under another's right":     o.forge(o.member, appointment, wide),
		"one under an invite":           o.forge(i.secret, i.Statement, wide),
		"more uses":                     bytes.Replace(i.Text(), []byte(`"Uses":1`), []byte(`"Uses":9`), 1),
		"another tag":                   bytes.Replace(i.Text(), []byte("guest"), []byte("admin"), 1),
		"another network's":             must(elsewhere.Sign(o.root, nil, minute(0), wide)).Text(),
		"a member's pin":                o.forge(o.member, nil, Body{Pin: &Pin{Peer: friend.id}}),
		"a member's revocation":         o.forge(o.member, appointment, Body{Revoke: &Revoke{Peer: o.admin.id}}),
		"a member's policy":             o.forge(o.member, appointment, Body{Policy: &Policy{Serial: 9}}),
		"an admin's appointment":        o.forge(o.admin, appointment, Body{Appoint: &Appoint{friend.id}}),
		"an admin's dismissal":          o.forge(o.admin, appointment, Body{Revoke: &Revoke{Admins: []ID{appointment.id}}}),
		"a second thing in a statement": o.forge(i.secret, i.Statement, Body{Spend: &Spend{friend.id}, Pin: &Pin{Peer: friend.id}}),
	} {
		if _, err := o.network.Decode(text); err == nil {
			t.Errorf("%s passes", what)
		}
	}
}

func TestWitnessLearnsNothingItCanSpend(t *testing.T) {
	o, newcomer, friend := newOffice(), newKey(), newKey()
	i := o.invite(2)
	join := o.join(i, newcomer)
	for what, text := range map[string][]byte{
		"the request under another ID": bytes.ReplaceAll(join.Text(), []byte(newcomer.id.String()), []byte(friend.id.String())),
		"a join on another's seat":     o.forge(friend, join.Under, Body{Join: &Join{}}),
		"a seat without the secret":    o.forge(o.member, i.Statement, Body{Spend: &Spend{friend.id}}),
	} {
		if _, err := o.network.Decode(text); err == nil {
			t.Errorf("%s passes", what)
		}
	}
	if o.learn(join, o.vouch(friend, i, newcomer, minute(1))); o.has(newcomer) {
		t.Error("a stranger can be the witness")
	}
	if o.learn(must(o.Witness(o.member, join, minute(1)))); !o.has(newcomer) {
		t.Error("a member cannot be the witness")
	}
}

func TestBackdatedUseEvictsNobody(t *testing.T) {
	o, early, late := newOffice(), newKey(), newKey()
	i := o.invite(1)
	o.learn(o.vouch(o.admin, i, early, minute(30)), o.vouch(o.member, i, late, minute(1)))
	if !o.has(early) || o.has(late) || len(o.Invites()[0].Contested) != 2 {
		t.Errorf("early: %t, late: %t, invites: %+v", o.has(early), o.has(late), o.Invites())
	}
	if _, restarted := New(o.network, o.Memory(), o.Statements()...).Member(early.id); !restarted {
		t.Error("a restart evicts the earlier use")
	}
	o.learn(must(o.as(o.admin).Confirm()))
	fresh := New(o.network, Memory{}, o.Statements()...)
	if _, admitted := fresh.Member(late.id); admitted || len(fresh.Members()) != 3 {
		t.Errorf("a new node believes the dates, and not the admin: %+v", fresh.Members())
	}
}

func TestLongExpiredInviteCannotBeBackdated(t *testing.T) {
	o, late := newOffice(), newKey()
	i := o.invite(1)
	if _, err := o.Witness(o.member, o.join(i, late), minute(61)); !errors.Is(err, ErrExpired) {
		t.Errorf("a late request gives %v", err)
	}
	o.Roster = o.HeardUntil(minute(61).UnixMilli())
	if o.learn(o.vouch(o.member, i, late, minute(59))); o.has(late) {
		t.Error("a member can revive an invite")
	}
}

func TestRevokedMemberCannotReturn(t *testing.T) {
	o, thief, colleague, disguise := newOffice(), newKey(), newKey(), newKey()
	i := o.invite(5)
	o.learn(o.vouch(o.member, i, thief, minute(1)), o.vouch(thief, i, colleague, minute(2)))
	before := o.Statements()
	o.learn(must(o.as(o.admin).Revoke(thief.id, "thief")))

	o.learn(before...)
	o.learn(o.vouch(o.member, o.invite(1), thief, minute(3)), o.vouch(o.member, i, disguise, minute(1)))
	o.learn(o.vouch(thief, o.invite(1), disguise, minute(1)))
	if o.has(thief) || o.has(disguise) || !o.has(colleague) {
		t.Errorf("thief: %t, its new key: %t, the member that it once admitted: %t", o.has(thief), o.has(disguise), o.has(colleague))
	}
}

func TestOldPolicyCannotBeReplayed(t *testing.T) {
	o := newOffice()
	old := must(must(o.Admin(o.admin, minute(99))).Apply(o.admin.id, "old", nil)) // by a clock that runs ahead
	o.learn(old)
	o.learn(must(o.as(o.admin).Apply(o.admin.id, "new", nil)), old)
	if got := o.Policy().Policy.Text; got != "new" {
		t.Errorf("the %s policy is in force", got)
	}

	newcomer := newKey()
	misled := New(o.network, Memory{}, old, must(o.as(o.admin).Pin(newcomer.id, "", nil)))
	if !misled.Behind(newcomer.id) || misled.With(o.Policy()).Behind(newcomer.id) {
		t.Error("a newcomer cannot tell that it is being shown an old policy")
	}
}

func TestDismissedAdminCannotBackdate(t *testing.T) {
	o, hired, friend := newOffice(), newKey(), newKey()
	o.learn(must(o.as(o.admin).Pin(hired.id, "", nil)), must(o.as(o.admin).Apply(o.admin.id, "kept", nil)))
	former := must(o.Admin(o.admin, minute(-5)))
	o.learn(must(o.as(o.root).Dismiss(o.admin.id)))
	o.learn(must(former.Pin(friend.id, "", nil)), must(former.Revoke(o.member.id, "")), must(former.Apply(o.admin.id, "void", nil)))
	if o.has(friend) || !o.has(o.member) || !o.has(hired) || o.Policy().Policy.Text != "kept" {
		t.Errorf("members: %+v, policy: %+v", o.Members(), o.Policy().Policy)
	}
}

func FuzzDecode(f *testing.F) {
	o := newOffice()
	witness := o.vouch(o.member, o.invite(1), newKey(), minute(1))
	f.Add(witness.Text())
	f.Add([]byte(`{"Witness":true,"Under":{"Join":{}}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if s, err := o.network.Decode(text); err == nil && !bytes.Contains(witness.Text(), s.Text()) {
			t.Errorf("nobody signed %s", text)
		}
	})
}
