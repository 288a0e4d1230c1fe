//go:build !race

package trust

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const simLease = 12 * time.Second

// lifetimes is a schedule in which members expire, vanish, are replaced and are revoked
// with their person, through partitions and crashes, while liars replay all that was ever said.
type lifetimes struct {
	*schedule
	terms   map[*simNode]roster.Terms // of the newcomers' invites
	lastRun map[*simNode]time.Time
	heard   map[roster.ID]bool // is in said
	ousted  map[string]bool    // the people that have been revoked
}

func TestSchedulesWithLifetimes(t *testing.T) {
	first, last, events := uint64(1), max(*seeds/6, 1), map[string]int{}
	if *replay != 0 {
		first, last = *replay, *replay
	}
	lacking := func() bool {
		return *replay == 0 && slices.ContainsFunc([]string{"expired", "vanished", "replaced", "ousted", "replayed"}, func(e string) bool { return events[e] == 0 })
	}
	for seed := first; seed <= last || seed <= last+20 && lacking(); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			l := lifetimes{newSchedule(t, seed, events), map[*simNode]roster.Terms{}, map[*simNode]time.Time{}, map[roster.ID]bool{}, map[string]bool{}}
			l.play()
		})
	}
	if t.Log(events); lacking() {
		t.Error("some event has never occurred")
	}
}

// endedByItself reports whether a member's terms, and no revocation, explain why a node has dropped it.
func endedByItself(before, now *view, id peer.ID) bool {
	was, _ := before.roster.Member(id)
	former, _ := now.roster.Former(id)
	return was.Ephemeral() || former.Ending != nil
}

func (l lifetimes) play() {
	l.pass(5 * time.Second)
	for end := l.Now + chaos; l.Now < end; l.pass(time.Duration(1+l.Rand.IntN(10)) * beat) {
		l.act(pick(l.schedule, l.nodes))
	}

	// The runners stop for good, and one more must stay for as long as it runs.
	for _, n := range l.nodes {
		if n.Side = 0; l.terms[n].Ephemeral() && n.Core != nil {
			n.Kill()
		} else if !l.terms[n].Ephemeral() && n.Core == nil {
			n.Start()
		}
	}
	l.pass(2 * simLease)
	runner := l.joinOn(l.first, roster.Terms{Lease: simLease.Milliseconds()})
	l.pass(3 * simLease)
	for _, n := range l.nodes {
		if l.first.admits(n) && !n.admits(runner) || !l.first.admits(runner) {
			l.t.Fatalf("%s does not admit a runner that has kept running", n.Name)
		}
	}
	runner.Kill()
	for range 8 {
		l.replay(l.nodes[2])
		l.pass(10 * time.Second)
	}
	l.checkEnd()
}

func (l lifetimes) pass(d time.Duration) {
	for end := l.Now + d; l.Now < end; {
		l.schedule.pass(beat)
		for _, n := range l.nodes {
			if n.Running() {
				l.lastRun[n] = l.Wall()
			}
		}
		for _, n := range l.nodes {
			if n.Running() {
				l.checkNode(n)
			}
		}
	}
}

func (l lifetimes) act(n *simNode) {
	user := fmt.Sprint(len(l.ousted), "@example.com")
	switch dice := l.Rand.IntN(100); {
	case dice < 12 && len(l.nodes) >= maxNodes:
	case dice < 4:
		l.joinOn(n, roster.Terms{Lease: simLease.Milliseconds()})
	case dice < 6:
		l.joinOn(n, roster.Terms{Until: l.Wall().Add(time.Duration(10+l.Rand.IntN(40)) * time.Second).UnixMilli()})
	case dice < 9:
		l.joinOn(n, roster.Terms{User: user})
	case dice < 12 && l.terms[n].User == user:
		l.joinOn(l.first, roster.Terms{User: user, Replaces: []peer.ID{n.ID}})
	case dice < 14 && l.first.Running():
		l.Run(time.Millisecond) // the other admin's invites are earlier
		for _, s := range must(must(l.first.roster().Admin(l.first.key, l.Wall())).RevokeUser(user, peer.ID.String)) {
			l.sign(l.first, l.first.key, func(roster.Admin) (*roster.Statement, error) { return s, nil })
		}
		l.ousted[user] = true
	case dice < 45:
		l.replay(n)
	default:
		l.disturb(n, dice)
	}
}

// joinOn has either admin make an invite, and starts a newcomer with it beside a node.
func (l lifetimes) joinOn(beside *simNode, t roster.Terms) *simNode {
	admin := pick(l.schedule, l.nodes[:2])
	secret, key := l.newKey()
	invite := l.sign(admin, admin.key, func(a roster.Admin) (*roster.Statement, error) {
		return a.InviteOn(key, t, l.Wall().Add(time.Minute), 1)
	})
	if invite == nil {
		return nil
	}
	n := l.add()
	n.Side, n.guard.join = beside.Side, must(n.guard.network.Join(invite, secret, n.key, n.Name))
	l.terms[n], l.lastRun[n] = t, l.Wall()
	return n
}

// replay has a liar send old statements, and witness old requests anew.
func (l lifetimes) replay(liar *simNode) {
	if !liar.Running() || l.barred[liar.ID] != "" {
		return
	}
	for range 5 {
		s := pick(l.schedule, l.said)
		if s.Witness && s.Ephemeral() && l.Rand.IntN(2) == 0 {
			at := time.UnixMilli(min(l.Wall().UnixMilli(), s.Under.Under.Under.Invite.Expires))
			s = must(liar.guard.network.Sign(liar.key, s.Under, at, roster.Body{Witness: true}))
			l.events["replayed"]++
		}
		l.lie(liar, s)
	}
}

func (l lifetimes) checkNode(n *simNode) {
	for _, s := range n.roster().Statements() {
		if !l.heard[s.ID()] {
			l.heard[s.ID()], l.said = true, append(l.said, s)
		}
	}
	for other, t := range l.terms {
		expired := t.Until != 0 && t.Until <= l.Wall().UnixMilli()
		vanished := t.Ephemeral() && l.Wall().Sub(l.lastRun[other]) > simLease+beat
		if (expired || vanished) && n.admits(other) {
			l.t.Fatalf("at %v, %s admits %s, which has expired: %t, or vanished: %t", l.Now, n.Name, other.Name, expired, vanished)
		}
	}
}

func (l lifetimes) checkEnd() {
	if err := l.checkSettled(); err != nil {
		l.t.Error(err)
	}
	for _, n := range slices.DeleteFunc(slices.Clone(l.nodes), func(n *simNode) bool { return !l.first.admits(n) }) {
		for _, other := range l.nodes {
			l.checkFate(n, other)
		}
	}
}

func (l lifetimes) checkFate(n, other *simNode) {
	t, r := l.terms[other], n.roster()
	_, hasJoined := r.Known(other.ID)
	switch {
	case t.Ephemeral():
		_, followed := n.Core.Member(other.ID)
		inClock := slices.ContainsFunc(slices.Collect(maps.Keys(n.Core.Vector())), func(o protocol.Origin) bool { return o.Peer == other.ID })
		if l.events["vanished"]++; hasJoined || followed || inClock || len(r.Memory().Leases) > 0 {
			l.t.Errorf("%s keeps of %s: terms %t, life %t, events %t, and %v", n.Name, other.Name, hasJoined, followed, inClock, r.Memory().Leases)
		}
	case t.Until != 0 && hasJoined:
		l.events["expired"]++
	case l.ousted[t.User]:
		if l.events["ousted"]++; n.admits(other) {
			l.t.Errorf("%s admits %s, whose person is revoked", n.Name, other.Name)
		}
	}
	if hasJoined && t.Replaces != nil {
		if l.events["replaced"]++; n.guard.Admit(t.Replaces[0]) == nil {
			l.t.Errorf("%s admits the predecessor of %s", n.Name, other.Name)
		}
	}
}
