package roster

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// burglary is an office whose admin has been at work, and was stolen at minute 100.
// The thief dates all that it signs at minute 0.
type burglary struct {
	*office
	hired, guest, fired key // from before the theft
	pinned, invited     key // the thief's
	guests              invite
}

var stolenAt = minute(100)

func (o *office) sign(k key, under *Statement, body Body) *Statement {
	return must(o.network.Sign(k, under, minute(0), body))
}

func (o *office) apply(k key, text string) { o.learn(must(o.as(k).Apply(k.id, text, nil))) }

func (o *office) policyText() string {
	if o.Behind(o.member.id) {
		return "closed"
	} else if o.Policy() == nil {
		return "none"
	}
	return o.Policy().Policy.Text
}

func newBurglary(recovery peer.ID) *burglary {
	b := &burglary{office: newOfficeWith(recovery), hired: newKey(), guest: newKey(), fired: newKey(), pinned: newKey(), invited: newKey()}
	b.clock, b.guests = minute(1), b.invite(5)
	b.learn(b.vouch(b.admin, b.guests, b.guest, minute(1)), must(b.as(b.admin).Pin(b.hired.id, "", []string{"staff"})), must(b.as(b.admin).Pin(b.fired.id, "", nil)))
	b.learn(must(b.as(b.admin).Revoke(b.fired.id, "")))
	b.apply(b.admin, "older")
	b.clock = minute(2)
	b.apply(b.admin, "honest")
	b.clock = stolenAt
	return b
}

// plunder does what an admin's key can.
func (b *burglary) plunder() {
	right := b.Appointment(b.admin.id)
	b.learn(must(b.as(b.admin).Pin(b.pinned.id, "", nil)), must(b.as(b.admin).Pin(b.hired.id, "", []string{"spy"})))
	b.learn(b.vouch(b.admin, b.guests, b.invited, minute(1)))
	b.learn(must(b.as(b.admin).Confirm()))
	for i := range 3 * maxFormerPolicies {
		b.clock = b.clock.Add(time.Second)
		b.apply(b.admin, fmt.Sprint("thief's ", i))
	}
	b.learn(b.sign(b.admin, right, Body{Policy: &Policy{Serial: math.MaxUint64, Author: b.admin.id, Text: "last"}}))
	b.learn(b.sign(b.admin, right, Body{Revoke: &Revoke{Peer: b.member.id, Invites: []ID{b.guests.id}}}))
	b.learn(must(b.as(b.admin).Revoke(b.hired.id, "")))
}

// spread returns the office as a node sees it that has heard all of it and then the decisions, in reverse order.
func (o *office) spread(decisions []*Statement) *office {
	far := *o
	far.journal = o.journal.Clone()
	for range 2 { // what comes too early is asked for again
		for _, s := range slices.Backward(decisions) {
			far.learn(s)
		}
	}
	return &far
}

func (b *burglary) undo(t *testing.T, theft Theft) *Plan {
	t.Helper()
	theft.Admin, theft.Self = b.admin.id, b.member.id
	plan := must(b.Assess(b.journal, theft))
	b.carryOut(t, plan, must(b.as(b.root).Undo(plan)))
	return plan
}

// carryOut checks that the plan has told the truth, and that other nodes agree.
func (b *burglary) carryOut(t *testing.T, plan *Plan, decisions []*Statement) {
	t.Helper()
	far := b.spread(decisions)
	b.learn(decisions...)
	if fresh := New(b.network, Memory{}, b.kept...); far.Digest() != b.Digest() || fresh.Digest() != b.Digest() || len(fresh.members) != len(b.members) {
		t.Error("other nodes do not agree")
	}
	for _, f := range plan.Fates {
		if _, isMember := b.Member(f.ID); isMember != f.Stays {
			t.Errorf("the plan said %+v", f)
		}
	}
}

func (b *burglary) want(t *testing.T, policy string, members ...key) {
	t.Helper()
	for name, k := range map[string]key{
		"admin": b.admin, "member": b.member, "hired": b.hired, "guest": b.guest, "fired": b.fired, "pinned": b.pinned, "invited": b.invited,
	} {
		if want := slices.ContainsFunc(members, func(m key) bool { return m.id == k.id }); b.has(k) != want {
			t.Errorf("%s is a member: %t", name, !want)
		} else if want && policy != "closed" && b.Behind(k.id) {
			t.Errorf("%s accepts no traffic", name)
		}
	}
	if got := b.policyText(); got != policy {
		t.Errorf("the policy is %q, want %q", got, policy)
	}
}

func TestUndoGoesByWhenTheNodeSawIt(t *testing.T) {
	b := newBurglary("")
	b.plunder()
	thief, right := b.as(b.admin), b.Appointment(b.admin.id)
	b.undo(t, Theft{Since: stolenAt})
	b.want(t, "honest", b.member, b.hired, b.guest)
	if m, _ := b.Member(b.hired.id); !slices.Equal(m.Tags, []string{"staff"}) {
		t.Errorf("the thief's tags stand: %v", m.Tags)
	}

	late := newKey()
	b.learn(must(thief.Pin(late.id, "", nil)), must(thief.Revoke(b.guest.id, "")), b.vouch(b.member, b.guests, late, minute(0)))
	b.learn(b.sign(b.admin, right, Body{Policy: &Policy{Serial: 99, Author: b.admin.id, Text: "late"}}))
	if b.want(t, "honest", b.member, b.hired, b.guest); b.has(late) {
		t.Error("the thief still admits")
	}
	b.apply(b.root, "next")
	b.want(t, "next", b.member, b.hired, b.guest)
}

func TestUndoFollowsTheOperator(t *testing.T) {
	for name, test := range map[string]func(*testing.T, *burglary){
		"with no time, only revocations are void": func(t *testing.T, b *burglary) {
			b.undo(t, Theft{})
			b.want(t, "honest", b.member, b.hired, b.guest, b.fired)
		},
		"keep and drop": func(t *testing.T, b *burglary) {
			b.plunder()
			b.undo(t, Theft{Since: stolenAt, Keep: []peer.ID{b.invited.id, b.fired.id, b.admin.id}, Drop: []peer.ID{b.guest.id}})
			b.want(t, "honest", b.member, b.hired, b.invited, b.fired, b.admin)
		},
		"a member that joined under the thief's policy": func(t *testing.T, b *burglary) {
			b.apply(b.admin, "thief's")
			b.learn(must(b.as(b.admin).Pin(b.pinned.id, "", nil)))
			secret := newKey()
			endless := invite{b.sign(b.admin, b.Appointment(b.admin.id), Body{Invite: &Invite{secret.id, minute(60).UnixMilli(), 1, Terms{Serial: math.MaxUint64}}}), secret}
			b.learn(b.vouch(b.member, endless, b.invited, minute(1)))
			b.undo(t, Theft{Since: stolenAt, Keep: []peer.ID{b.pinned.id, b.invited.id}})
			b.want(t, "honest", b.member, b.hired, b.guest, b.pinned, b.invited)
		},
		"today's policy, under a number that leaves room": func(t *testing.T, b *burglary) {
			b.plunder()
			b.undo(t, Theft{Since: stolenAt, KeepPolicy: true})
			b.want(t, "last", b.member, b.hired, b.guest)
			b.apply(b.root, "next")
		},
		"a time before all policies": func(t *testing.T, b *burglary) {
			b.undo(t, Theft{Since: minute(1)})
			b.want(t, "none", b.member)
		},
		"a time before the node joined": func(t *testing.T, b *burglary) {
			b.undo(t, Theft{Since: minute(-1)})
			b.want(t, "closed", b.member)
		},
		"again, with a time": func(t *testing.T, b *burglary) {
			b.plunder()
			b.undo(t, Theft{})
			if !b.has(b.pinned) || !b.has(b.fired) || b.has(b.admin) {
				t.Errorf("with no time, the members are %+v", b.Members())
			}
			b.undo(t, Theft{Since: stolenAt})
			b.want(t, "honest", b.member, b.hired, b.guest)
		},
		"after a plain removal, which keeps the thief's last policy": func(t *testing.T, b *burglary) {
			b.plunder()
			b.learn(must(b.as(b.root).Dismiss(b.admin.id)))
			b.undo(t, Theft{Since: stolenAt})
			b.want(t, "honest", b.member, b.hired, b.guest)
		},
	} {
		t.Run(name, func(t *testing.T) { test(t, newBurglary("")) })
	}
}

func TestThiefCannotReuseTheInviteOfItsMachine(t *testing.T) {
	b := newBurglary("")
	secret, laptop := newKey(), newKey()
	b.clock = minute(3)
	own := invite{must(b.as(b.root).Invite(secret.id, nil, minute(60), 1)), secret}
	b.learn(own.Statement, b.vouch(b.member, own, laptop, minute(3)), must(b.as(b.root).Appoint(laptop.id)))
	b.clock = stolenAt
	surplus := b.vouch(laptop, own, b.invited, minute(3))
	b.learn(surplus, b.sign(laptop, b.Appointment(laptop.id), Body{Confirm: []ID{seat(surplus.Under)}}))
	if !b.has(b.invited) {
		t.Fatal("an admin cannot confirm a surplus use")
	}
	plan := must(b.Assess(b.journal, Theft{Admin: laptop.id, Since: stolenAt, Self: b.member.id}))
	b.carryOut(t, plan, must(b.as(b.root).Undo(plan)))
	b.want(t, "honest", b.admin, b.member, b.hired, b.guest)
}

func TestUndoOnANodeWithNoRecord(t *testing.T) {
	b := newBurglary("")
	b.learn(must(b.as(b.admin).Pin(b.pinned.id, "", nil)))
	dated := must(b.Admin(b.admin, minute(101)))
	b.learn(must(dated.Pin(b.invited.id, "", nil)), must(dated.Apply(b.admin.id, "thief's", nil)))
	b.journal = ResumeJournal(Journal{}, nil, b.Roster, b.member.id, minute(200).UnixMilli())
	if must(b.Assess(b.journal, Theft{Admin: b.admin.id, Since: minute(201)})).Undated {
		t.Error("the record does not cover a theft after its start")
	}
	if plan := b.undo(t, Theft{Since: stolenAt}); !plan.Undated {
		t.Error("the plan does not say that it believes the thief's dates")
	}
	b.want(t, "closed", b.member, b.hired, b.guest, b.pinned)
}

// usurp does what the first admin key can.
func (b *burglary) usurp(root key) {
	thief := b.as(root)
	own, right := newKey(), thief.under
	b.learn(must(thief.Pin(b.pinned.id, "", nil)), must(thief.Appoint(b.pinned.id)))
	b.learn(must(b.as(b.pinned).Pin(b.invited.id, "", nil)))
	b.learn(b.sign(root, right, Body{Policy: &Policy{Serial: math.MaxUint64, Author: root.id, Text: "last"}}))
	for _, m := range []key{b.member, b.hired, b.guest} {
		b.learn(b.sign(root, right, Body{Revoke: &Revoke{Peer: m.id, Invites: []ID{b.guests.id}, Serial: math.MaxUint64}}))
	}
	for _, appointments := range b.admins {
		b.learn(b.sign(root, right, Body{Revoke: &Revoke{Admins: idsOf(appointments)}}))
	}
	binding := b.sign(root, right, Body{Confirm: []ID{bindingMark, ID(must(own.GetPublic().Raw()))}})
	b.learn(binding)
	for _, under := range []*Statement{nil, binding} {
		// Sign refuses most of these, and so does every node that is sent them.
		replace, _ := b.network.Sign(own, under, minute(999), Body{Replace: &Replace{root.id}})
		takeover, _ := b.network.Sign(own, replace, minute(999), Body{Revoke: &Revoke{}})
		if s, err := b.network.Decode(takeover.Text()); err == nil {
			b.learn(s)
		}
	}
}

func (b *burglary) recover(t *testing.T, secret key, theft Theft) (next key) {
	t.Helper()
	next, theft.Self = newKey(), b.member.id
	plan := must(b.Assess(b.journal, theft))
	b.carryOut(t, plan, must(plan.Replace(secret, next, minute(0))))
	return next
}

func TestRecoverySecretOverrulesTheFirstKey(t *testing.T) {
	secret := newKey()
	gained := newBurglary("")
	gained.clock = minute(3)
	gained.learn(must(must(gained.Admin(gained.root, minute(3))).Bind(secret.GetPublic())))
	for name, b := range map[string]*burglary{"from the start": newBurglary(secret.id), "gained": gained} {
		t.Run(name, func(t *testing.T) {
			if _, err := b.as(b.root).Bind(newKey().GetPublic()); !errors.Is(err, ErrHasRecovery) {
				t.Errorf("a second secret gives %v", err)
			}
			stolen := b.root
			for round := range 3 {
				b.clock = minute(100 * (round + 1))
				thief := b.as(stolen)
				b.usurp(stolen)
				if _, err := must(b.Assess(b.journal, Theft{})).Replace(newKey(), newKey(), minute(0)); !errors.Is(err, ErrWrongRecovery) {
					t.Fatalf("another secret gives %v", err)
				}
				since := b.clock
				b.clock = b.clock.Add(time.Minute)
				next := b.recover(t, secret, Theft{Since: since, Drop: []peer.ID{b.admin.id}})
				b.learn(must(thief.Pin(b.pinned.id, "", nil)), must(thief.Appoint(b.hired.id)), must(thief.Withdraw(b.guests.id)))
				b.want(t, "honest", b.member, b.hired, b.guest)
				if _, err := b.Admin(stolen, minute(0)); err == nil || b.Root() != next.id || len(b.admins) != 1 || b.Appointment(b.member.id) == nil {
					t.Fatalf("the stolen key gives %v, and there are %d admins", err, len(b.admins))
				}
				b.apply(b.member, "honest")
				stolen = next
			}
		})
	}
}

func TestNewcomerIsNotTakenInByAReplacedKey(t *testing.T) {
	secret, newcomer, inviteKey := newKey(), newKey(), newKey()
	b := newBurglary(secret.id)
	past := append(slices.Clone(b.kept), must(b.as(b.root).Pin(newcomer.id, "", nil)))
	b.recover(t, secret, Theft{Since: stolenAt})
	join := b.join(invite{must(b.as(b.member).Invite(inviteKey.id, nil, minute(60), 1)), inviteKey}, newcomer)
	shown := New(b.network, Memory{Invite: join}, past...)
	if len(shown.Members()) != 0 {
		t.Errorf("the newcomer trusts %d members of the thief's", len(shown.Members()))
	}
	if _, known := shown.With(b.Proof(b.member.id)...).Member(b.member.id); !known {
		t.Error("a member cannot prove itself")
	}
}

func TestTwoRecoveryKeysAtOnceAreBothIgnored(t *testing.T) {
	o, owner, thief := newOffice(), newKey(), newKey()
	bindings := []*Statement{must(o.as(o.root).Bind(owner.GetPublic())), must(o.as(o.root).Bind(thief.GetPublic()))}
	if both := o.With(bindings...); !both.RecoveryContested() || both.Recovery() != "" {
		t.Errorf("a node that hears of both obeys %q", both.Recovery())
	}
	o.learn(bindings...)
	if restarted := New(o.network, o.Memory(), bindings...); restarted.Recovery() != owner.id || restarted.Has(bindings[1].id) {
		t.Error("a node forgets which came first")
	}
}

func TestOnlyTheRecoveryKeyReplaces(t *testing.T) {
	secret, next := newKey(), newKey()
	o := newOfficeWith(secret.id)
	right := o.sign(secret, nil, Body{Replace: &Replace{next.id}})
	for what, text := range map[string][]byte{
		"the first key's replacement": o.forge(o.root, nil, Body{Replace: &Replace{next.id}}),
		"an admin's":                  o.forge(o.admin, o.Appointment(o.admin.id), Body{Replace: &Replace{next.id}}),
		"the new key's":               o.forge(next, right, Body{Replace: &Replace{o.root.id}}),
		"another key in its place":    bytes.ReplaceAll(right.Text(), []byte(next.id.String()), []byte(o.root.id.String())),
		"the old key under the new":   o.forge(o.root, right, Body{Revoke: &Revoke{}}),
		"a pin by the recovery key":   o.forge(secret, right, Body{Pin: &Pin{Peer: next.id}}),
	} {
		if _, err := o.network.Decode(text); err == nil {
			t.Errorf("%s passes", what)
		}
	}
}

// A statement has a greatest size, so a thief that could lengthen the decision could prevent it.
func TestThiefCannotSwellTheDecision(t *testing.T) {
	secret := newKey()
	b := newBurglary("")
	b.clock = minute(3)
	binding := must(b.as(b.root).Bind(secret.GetPublic()))
	b.learn(binding)
	b.clock = stolenAt
	sizes := func() [2]int {
		undo := must(b.Assess(b.journal, Theft{Admin: b.admin.id, Since: stolenAt, Self: b.member.id}))
		replace := must(b.Assess(b.journal, Theft{Since: stolenAt, Self: b.member.id}))
		return [2]int{len(must(b.as(b.root).Undo(undo))[0].Text()), len(must(replace.Replace(secret, newKey(), minute(0)))[0].Text())}
	}
	want := sizes()
	for name, sign := range map[string]func(int){
		"invites that it uses":   func(int) { b.learn(b.vouch(b.admin, b.invite(1), newKey(), minute(1))) },
		"the recovery key again": func(i int) { b.learn(must(b.network.Sign(b.root, nil, minute(i+1), binding.Body))) },
	} {
		for i := range 5 {
			sign(i)
		}
		got := sizes()
		if got != want {
			t.Errorf("with %s, the decisions grow from %v to %v bytes", name, want, got)
		}
		want = got
	}
	b.recover(t, secret, Theft{Since: stolenAt, Drop: []peer.ID{b.admin.id}})
	b.want(t, "honest", b.member, b.hired, b.guest)
}
