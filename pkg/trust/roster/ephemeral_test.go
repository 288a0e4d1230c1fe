package roster

import (
	"errors"
	"slices"
	"testing"
	"time"
)

func newFarm(uses int) (*office, invite) {
	o := newOffice()
	o.at(minute(0))
	return o, o.inviteOn(Terms{Lease: DefaultLease.Milliseconds()}, uses)
}

func TestNoReplayBringsARunnerBack(t *testing.T) {
	o, i := newFarm(9)
	runner := o.enter(i)
	said := slices.Clone(o.Statements())
	for now := 2; now <= 10; now += 2 {
		o.at(minute(now))
		said = append(said, must(o.Renew(runner)))
		o.learn(said[len(said)-1])
	}
	if o.at(minute(14)); !o.has(runner) || len(o.Statements()) != 5 {
		t.Fatalf("it is a member: %t, among %d statements", o.has(runner), len(o.Statements()))
	}
	o.at(minute(15))
	digest, last := o.Digest(), said[len(said)-1]
	said = append(said, must(o.network.Sign(o.member, last.Under, minute(15), Body{Witness: true})), // its old request, witnessed anew
		must(o.network.Sign(runner, last.Under, minute(999), last.Body)))
	for name, node := range map[string]*Roster{"that saw it go": o.Roster, "that is new": New(o.network, Memory{Time: o.Time()})} {
		if after := node.With(said...); after.Digest() != digest {
			t.Errorf("a node %s has %d statements", name, len(after.Statements()))
		}
	}
	if o.at(minute(65)); len(o.Statements()) != 3 || len(o.memory.Counts)+len(o.memory.Leases)+len(o.journal.Former()) != 0 || len(o.journal.Sightings) > 4 {
		t.Errorf("after the invite there are %d statements, %+v and %+v", len(o.Statements()), o.memory, o.journal)
	}

	forged := *last.Renews
	forged.Witness = o.admin.id
	for what, text := range map[string][]byte{
		"another's renewal":       o.forge(o.member, last.Under, last.Body),
		"one with no witness":     o.forge(runner, last.Under, Body{Witness: true, Renews: &forged}),
		"a renewal that is a pin": o.forge(runner, last.Under, Body{Pin: &Pin{Peer: runner.id}, Renews: last.Renews}),
		"a member's tally":        o.forge(o.member, o.Appointment(o.admin.id), Body{Tally: &Tally{Invite: i.id, Taken: 9}}),
	} {
		if _, err := o.network.Decode(text); err == nil {
			t.Errorf("%s passes", what)
		}
	}
}

func TestUsesStayCountedWhenRunnersAreGone(t *testing.T) {
	o, i := newFarm(2)
	o.learn(must(o.boss().Revoke(o.enter(i).id, ""))) // which leaves the invite
	o.at(minute(10))
	o.enter(i)
	o.at(minute(20))
	o.learn(must(o.boss().Tallies())...)
	if due := must(o.boss().Tallies()); due != nil {
		t.Errorf("%d tallies are still due", len(due))
	}
	late := &office{Roster: New(o.network, Memory{Time: o.Time()}, o.Statements()...), member: o.member, clock: o.clock, journal: new(Journal).Clone()}
	for name, node := range map[string]*office{"that saw them": o, "that came later": late} {
		third := newKey()
		if _, err := node.request(o.member, i, third); !errors.Is(err, ErrUsedUp) || node.Invites()[0].Taken != 2 {
			t.Errorf("a node %s answers %v", name, err)
		}
		node.at(minute(21))
		if node.learn(must(o.network.Sign(o.member, must(o.network.Dated(o.join(i, third), third, minute(21))), minute(21), Body{Witness: true}))); node.has(third) {
			t.Errorf("a node %s takes a liar's word", name)
		}
	}
}

func TestARunnerIsCountedOnceByANodeThatMissedItsRenewals(t *testing.T) {
	o, i := newFarm(1)
	runner := o.enter(i)
	start := o.Roster
	for now := 4; now <= 40; now += 4 {
		o.at(minute(now))
		o.learn(must(o.Renew(runner)))
	}
	renewal := o.members[runner.id].basis
	asleep, cutOff := start.At(o.Time(), o.Time()), start.At(o.Time(), 0)
	if !asleep.Remembers(renewal) || cutOff.Remembers(renewal) || start.At(minute(2000).UnixMilli(), minute(2000).UnixMilli()).Remembers(renewal) {
		t.Error("only a node that was briefly away may take the runner's own word")
	}
	for _, node := range []*Roster{asleep.With(renewal), cutOff.With(renewal)} {
		if _, isMember := node.Member(runner.id); !isMember || node.Invites()[0].Taken != 1 {
			t.Errorf("it is a member: %t, on %+v", isMember, node.Invites())
		}
	}
}

func TestARunnerNeedsAClockAndALastingWitness(t *testing.T) {
	o, i := newFarm(9)
	newcomer, runner := newKey(), o.enter(i)
	for _, at := range []time.Time{minute(-3), minute(3)} {
		if _, err := o.Witness(o.member, must(o.network.Dated(o.join(i, newcomer), newcomer, at)), minute(0)); !errors.Is(err, ErrClock) {
			t.Errorf("a request of %v gives %v", at, err)
		}
	}
	if o.learn(o.vouch(runner, i, newcomer, minute(0)), o.vouch(runner, o.invite(1), newcomer, minute(0))); o.has(newcomer) {
		t.Error("a runner admits")
	}
	if confirmation := must(o.boss().Confirm()); confirmation != nil {
		t.Error("a runner leaves a lasting statement")
	}
	if o.learn(must(o.boss().Revoke(o.member.id, ""))); !o.has(runner) {
		t.Error("it goes with its witness")
	}
}
