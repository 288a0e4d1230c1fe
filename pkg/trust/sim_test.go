//go:build !race

// A schedule does one thing at a time, so the race detector would only slow it down.

package trust

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/sim"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

var (
	seeds  = flag.Uint64("seeds", 24, "how many schedules TestSchedules plays")
	replay = flag.Uint64("seed", 0, "play only this schedule, and print its trace")
)

const (
	beat     = 100 * time.Millisecond
	chaos    = 90 * time.Second
	patience = 5 * time.Minute
	maxNodes = 12
)

// schedule is a managed network in which admins invite, revoke and apply
// policies through partitions and crashes, while members replay old statements
// and backdate the use of invites. It ends with a theft, and the answer to that.
type schedule struct {
	*sim.World
	t     *testing.T
	token token.Network
	root  crypto.PrivKey
	first *simNode // the admin that is never dismissed
	nodes []*simNode
	byID  map[peer.ID]*simNode

	invites []simInvite
	said    []*roster.Statement // all that admins have signed
	revoked map[peer.ID]bool    // by the first admin key, which nothing undoes
	barred  map[peer.ID]string  // keys that no node may ever admit, and why
	applied map[peer.ID]*roster.Statement
	refused map[[2]*view]bool
	events  map[string]int

	recovery crypto.PrivKey
	theft    *theft // nil until there is one
}

type simInvite struct {
	*roster.Statement
	secret crypto.PrivKey
}

func TestSchedules(t *testing.T) {
	first, last, events := uint64(1), *seeds, map[string]int{}
	if *replay != 0 {
		first, last = *replay, *replay
	}
	wanted := []string{"admitted", "revoked", "dismissed", "contested", "lost", "barred", "undone", "recovered", "brought back", "voided"}
	if testing.Short() && *replay == 0 { // too few for the rare events
		last, wanted = min(last, 2), nil
	}
	// Some events are rare, so further schedules are played until each has occurred.
	lacking := func() bool {
		return *replay == 0 && slices.ContainsFunc(wanted, func(event string) bool { return events[event] == 0 })
	}
	for seed := first; seed <= last || seed <= last+200 && lacking(); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { newSchedule(t, seed, events).play() })
	}
	t.Log(events)
	for _, event := range wanted {
		if events[event] == 0 && *replay == 0 {
			t.Errorf("no schedule had anything %s", event)
		}
	}
}

func newSchedule(t *testing.T, seed uint64, events map[string]int) *schedule {
	s := &schedule{
		World: sim.NewWorld(seed), t: t, byID: map[peer.ID]*simNode{}, events: events, refused: map[[2]*view]bool{},
		revoked: map[peer.ID]bool{}, barred: map[peer.ID]string{}, applied: map[peer.ID]*roster.Statement{},
	}
	if s.Meet, s.Discovery, s.Jitter = s.meet, 5*time.Second, 200*time.Millisecond; *replay != 0 {
		s.Trace = os.Stdout
	}
	var root peer.ID
	s.root, root = s.newKey()
	s.token.Admin = root.String()
	var recovery peer.ID
	if s.recovery, recovery = s.newKey(); s.Rand.IntN(2) == 0 {
		s.token = s.token.WithRecovery(recovery)
	}
	s.first = s.add()
	for _, n := range []*simNode{s.first, s.add(), s.add()} {
		s.sign(s.first, s.root, func(a roster.Admin) (*roster.Statement, error) { return a.Pin(n.ID, n.Name, nil) })
	}
	for _, n := range s.nodes[:2] {
		s.sign(s.first, s.root, func(a roster.Admin) (*roster.Statement, error) { return a.Appoint(n.ID) })
	}
	s.sign(s.first, s.root, func(a roster.Admin) (*roster.Statement, error) { return a.Bind(s.recovery.GetPublic()) }) // unless the token has it
	s.barred[s.add().ID] = "has only the token"
	return s
}

func (s *schedule) play() {
	s.pass(10 * time.Second)
	s.bustle(chaos)
	s.settle()
	s.checkLosersAreTold()

	s.bustle(chaos / 8) // so that the theft finds statements on their way
	s.playTheft(s.Rand.IntN(2) == 0)
	s.settle()
	s.checkOutcome()
}

func (s *schedule) bustle(d time.Duration) {
	for end := s.Now + d; s.Now < end; {
		s.act(pick(s, s.nodes))
		s.pass(time.Duration(s.Rand.IntN(10)) * beat)
	}
}

func (s *schedule) settle() {
	for _, n := range s.nodes {
		if n.Side = 0; n.Core == nil {
			n.Start()
		}
	}
	var unsettled error
	for end, calm := s.Now+patience, 0; calm < 4; calm++ {
		if s.Now > end {
			s.t.Fatalf("not settled: %v", unsettled)
		}
		s.pass(5 * time.Second)
		s.decideContests()
		if err := s.checkSettled(); err != nil {
			unsettled, calm = err, 0
		}
	}
}

func pick[T any](s *schedule, from []T) T { return from[s.Rand.IntN(len(from))] }

func (s *schedule) pass(d time.Duration) {
	for end := s.Now + d; s.Now < end; {
		s.Run(beat)
		for _, n := range s.nodes {
			s.check(n)
			n.work(s.Rand.IntN(30) == 0)
		}
	}
}

// sign has an admin's command run on a node. It returns nil if that fails.
func (s *schedule) sign(n *simNode, key crypto.PrivKey, command func(roster.Admin) (*roster.Statement, error)) *roster.Statement {
	admin, err := n.roster().Admin(key, s.Wall())
	if err != nil || !n.Running() {
		return nil
	}
	statement, err := command(admin)
	if err != nil || n.guard.Submit(statement.Text()) != nil {
		return nil
	}
	if s.said = append(s.said, statement); s.Trace != nil {
		_, _ = fmt.Fprintf(s.Trace, "%9.3f %s signs %s\n", s.Now.Seconds(), n.Name, statement.Text())
	}
	return statement
}

func (s *schedule) act(n *simNode) {
	switch admin, dice := pick(s, s.nodes[:2]), s.Rand.IntN(100); {
	case dice < 8:
		secret, key := s.newKey()
		expires := s.Wall().Add(time.Duration(5+s.Rand.IntN(120)) * time.Second)
		if invite := s.sign(admin, admin.key, func(a roster.Admin) (*roster.Statement, error) {
			return a.Invite(key, []string{fmt.Sprint("tag", len(s.invites))}, expires, 1+s.Rand.IntN(2))
		}); invite != nil {
			s.invites = append(s.invites, simInvite{invite, secret})
		}
	case dice < 15 && s.invites != nil && len(s.nodes) < maxNodes:
		s.join(pick(s, s.invites[max(len(s.invites)-2, 0):]), n)
	case dice < 16 && s.invites != nil:
		s.sign(admin, admin.key, func(a roster.Admin) (*roster.Statement, error) { return a.Withdraw(pick(s, s.invites).ID()) })
	case dice < 19 && n != s.first && admin.admits(n):
		key := map[bool]crypto.PrivKey{true: s.root, false: admin.key}[admin == s.first]
		if s.sign(admin, key, func(a roster.Admin) (*roster.Statement, error) { return a.Revoke(n.ID, n.Name) }) != nil {
			s.events["revoked"]++
			s.revoked[n.ID] = s.revoked[n.ID] || admin == s.first
		}
	case dice < 20 && s.Rand.IntN(2) == 0:
		if s.sign(s.first, s.root, func(a roster.Admin) (*roster.Statement, error) { return a.Dismiss(s.nodes[1].ID) }) != nil {
			s.events["dismissed"]++
		}
	case dice < 30:
		s.apply(admin)
	case dice < 45 && n.Running():
		s.lie(n, pick(s, s.said))
	default:
		s.disturb(n, dice)
	}
}

// disturb moves a node to either side of a partition, crashes it or starts it.
func (s *schedule) disturb(n *simNode, dice int) {
	switch {
	case dice < 60:
		n.Side = s.Rand.IntN(2)
	case dice < 64 && n.Core != nil:
		n.Kill()
	case dice > 70 && n.Core == nil:
		n.Start()
	}
}

// join starts a newcomer beside a node, which may be its accomplice and vouch for it under a false date.
func (s *schedule) join(invite simInvite, beside *simNode) {
	n := s.add()
	n.Side, n.guard.join = beside.Side, must(n.guard.network.Join(invite.Statement, invite.secret, n.key, n.Name))
	if beside.Running() && s.barred[beside.ID] == "" && s.Rand.IntN(4) == 0 {
		witness := must(n.guard.network.Sign(beside.key, n.guard.join, time.UnixMilli(invite.Time), roster.Body{Witness: true}))
		_ = beside.guard.Submit(witness.Text()) // it may not even count there
	} else if s.Wall().UnixMilli() > invite.Invite.Expires {
		s.barred[n.ID] = "came after its invite had expired"
		s.events["barred"]++
	}
}

// apply puts a policy in force whose text lists all the versions that led to it.
func (s *schedule) apply(admin *simNode) {
	text := "rules: []\n"
	if before := admin.roster().Policy(); before != nil {
		text = before.Policy.Text
	}
	text += fmt.Sprintln("#", len(s.said))
	if applied := s.sign(admin, admin.key, func(a roster.Admin) (*roster.Statement, error) { return a.Apply(admin.ID, text, nil) }); applied != nil {
		s.applied[admin.ID] = applied
		s.sign(admin, admin.key, func(a roster.Admin) (*roster.Statement, error) { return a.Receipt(applied) })
	}
}

// lie sends a neighbour an old statement under a new version, or a tombstone in its place.
func (s *schedule) lie(n *simNode, old *roster.Statement) {
	e := blockchain.Entry{Bucket: protocol.RosterBucket, Key: old.ID().String(), Value: blockchain.Data(old.Text())}
	if e.Deleted = s.Rand.IntN(3) == 0; e.Deleted {
		e.Value = ""
	}
	e.Version, e.UpdatedAt = uint64(s.Wall().UnixNano()), s.Wall().Unix()
	e = e.SignedBy(n.Config.Signer)
	for _, other := range n.Neighbours() {
		_ = other.Step(func() error { other.Core.Import(n.ID, e); return nil })
	}
}

// check holds what a node believes now against what it believed before.
func (s *schedule) check(n *simNode) {
	before, now := n.seen, n.guard.view.Load()
	if n.seen = now; before == now {
		return
	}
	fail := func(format string, args ...any) {
		s.t.Fatalf("at %v, %s %s", s.Now, n.Name, fmt.Sprintf(format, args...))
	}
	isNew := func(kind func(*roster.Statement) bool) bool {
		return slices.ContainsFunc(now.roster.Statements(), func(st *roster.Statement) bool { return kind(st) && !before.roster.Has(st.ID()) })
	}
	revocation := isNew(func(st *roster.Statement) bool { return st.Revoke != nil })
	dismissal := isNew(func(st *roster.Statement) bool { return slices.Contains(now.roster.Overrulings(), st) })
	for _, other := range s.nodes {
		was, is := before.admit(other.ID) == nil, now.admit(other.ID) == nil
		switch {
		case is && s.barred[other.ID] != "":
			fail("admits %s, which %s", other.Name, s.barred[other.ID])
		case is && s.theft.barsAt(n, other):
			fail("admits %s, although it has the decision against the thief", other.Name)
		case was && !is && !revocation && !endedByItself(before, now, other.ID):
			fail("has evicted %s without an admin", other.Name)
		case before.roster.Revocation(other.ID) != nil && now.roster.Revocation(other.ID) == nil && !dismissal:
			fail("has forgotten that %s is revoked", other.Name)
		case is && !was && other == n && n.guard.join != nil:
			s.events["admitted"]++
		}
	}
	if now.roster.Serial() < before.roster.Serial() && !dismissal {
		fail("went back from policy %d to %d", before.roster.Serial(), now.roster.Serial())
	}
	if s.barred[n.ID] != "" && len(now.roster.Statements()) > 0 {
		fail("%s, and has read statements", s.barred[n.ID])
	}
}

// decideContests does what the warning asks of the admin.
func (s *schedule) decideContests() {
	for _, invite := range s.first.roster().Invites() {
		for _, use := range invite.Contested {
			s.events["contested"]++
			s.sign(s.first, s.root, func(a roster.Admin) (*roster.Statement, error) {
				if s.Rand.IntN(2) == 0 {
					return a.Pin(use.Peer, use.Name, invite.Tags)
				}
				s.revoked[use.Peer] = true
				return a.Revoke(use.Peer, use.Name)
			})
		}
	}
}

func (s *schedule) checkSettled() error {
	root, _ := s.first.Core.Root()
	for _, invite := range s.first.roster().Invites() {
		if joined := slices.DeleteFunc(s.first.roster().Members(), func(m roster.Member) bool { return m.Invite != invite.ID }); len(joined) > invite.Uses {
			return fmt.Errorf("%d members have joined on an invite for %d", len(joined), invite.Uses)
		}
	}
	for _, n := range s.nodes {
		if !s.first.admits(n) {
			continue
		}
		if n.roster().Digest() != s.first.roster().Digest() {
			return fmt.Errorf("%s has %d statements, and the admin %d", n.Name, len(n.roster().Statements()), len(s.first.roster().Statements()))
		} else if theirs, _ := n.Core.Root(); theirs != root {
			return fmt.Errorf("%s has another ledger than the admin", n.Name)
		}
		if theirs, admins := n.trail(), s.first.trail(); !slices.Equal(theirs, admins) {
			return fmt.Errorf("%s has the audit trail %v, and the admin %v", n.Name, theirs, admins)
		}
		for i, other := range s.nodes {
			_, addressed := n.GetKey(protocol.MachinesBucket, fmt.Sprint("10.1.0.", i+1))
			if member := n.admits(other); member != s.first.admits(other) || member != addressed || member && s.revoked[other.ID] {
				return fmt.Errorf("for %s, %s is a member: %t, and has its address: %t", n.Name, other.Name, member, addressed)
			}
		}
	}
	return nil
}

func (s *schedule) checkLosersAreTold() {
	for _, admin := range s.nodes[:2] {
		own, r := s.applied[admin.ID], admin.roster()
		if own == nil || !s.first.admits(admin) || !r.Has(own.ID()) {
			continue // a dismissal voids what the first admin had not seen
		}
		lost := !strings.HasPrefix(r.Policy().Policy.Text, own.Policy.Text)
		if told := r.Lost(admin.ID) != nil; told != lost {
			s.t.Errorf("%s has lost its edit: %t, and is told so: %t", admin.Name, lost, told)
		} else if lost {
			s.events["lost"]++
		}
	}
}
