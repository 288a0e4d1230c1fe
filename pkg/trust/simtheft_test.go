//go:build !race

package trust

import (
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// theft is the truth about a stolen machine, which no node knows. The machine
// is the second admin's, and may have the first admin key on it.
type theft struct {
	key     crypto.PrivKey    // that the thief signs with
	right   *roster.Statement // under which it does
	gang    []*simNode        // the stolen machine, and the thief's own
	members []*simNode        // the others that the operator's node knew at the time
	policy  string            // that was in force there

	decision *roster.Statement
}

// barsAt reports whether a node has heard all that it needs to keep another out.
func (t *theft) barsAt(n, other *simNode) bool {
	if t == nil || t.decision == nil || !n.roster().Has(t.decision.ID()) {
		return false
	}
	return slices.Contains(t.gang[1:], other) || other.ID == t.decision.Revoke.Peer
}

func policyText(r *roster.Roster) string {
	if r.Policy() == nil {
		return "rules: []\n"
	}
	return r.Policy().Policy.Text
}

// playTheft lets the thief work through partitions and crashes, before and after the operator's answer.
func (s *schedule) playTheft(ofRoot bool) {
	stolen := s.nodes[1]
	t := &theft{key: s.root, gang: []*simNode{stolen}, policy: policyText(s.first.roster())}
	if !ofRoot {
		i := slices.IndexFunc(s.said, func(st *roster.Statement) bool { return st.Appoint != nil && st.Appoint.Peer == stolen.ID })
		t.key, t.right = stolen.key, s.said[i]
	}
	t.members = slices.DeleteFunc(slices.Clone(s.nodes), func(n *simNode) bool { return n == stolen || !s.first.admits(n) })
	s.theft = t
	since := s.Wall().Add(time.Millisecond)
	s.Run(time.Millisecond)
	plunder := func(d time.Duration) {
		for end := s.Now + d; s.Now < end; s.pass(time.Duration(s.Rand.IntN(10)) * beat) {
			if n, dice := pick(s, s.nodes), s.Rand.IntN(100); dice < 45 {
				s.plunder(n)
			} else {
				s.disturb(n, dice)
			}
		}
	}
	plunder(chaos / 4)
	if s.first.Core == nil {
		s.first.Start()
	}
	s.answer(since, ofRoot)
	plunder(chaos / 4)
}

// plunder has the thief sign something under a false date, and pass it on through any node.
func (s *schedule) plunder(carrier *simNode) {
	t, network := s.theft, s.first.guard.network
	at := s.Wall().Add(time.Duration(s.Rand.IntN(7200)-3600) * time.Second)
	sign := func(key crypto.PrivKey, under *roster.Statement, body roster.Body) *roster.Statement {
		st, err := network.Sign(key, under, at, body)
		if err != nil {
			return nil // this key may not say that
		}
		for _, n := range append(slices.Clip(t.gang), carrier) {
			if n.Running() {
				s.lie(n, st)
			}
		}
		s.said = append(s.said, st)
		return st
	}
	serial := pick(s, []uint64{1000 + uint64(len(s.said)), math.MaxUint64})
	var body roster.Body
	switch victim := pick(s, t.members); s.Rand.IntN(7) {
	case 0:
		if len(t.gang) < 3 {
			t.gang = append(t.gang, s.add())
		}
		body.Pin = &roster.Pin{Peer: pick(s, t.gang).ID, Terms: roster.Terms{Serial: serial}}
	case 1:
		body.Pin = &roster.Pin{Peer: victim.ID, Terms: roster.Terms{Tags: []string{"thief"}}}
	case 2:
		body.Revoke = &roster.Revoke{Peer: victim.ID}
		for _, invite := range s.invites {
			body.Revoke.Invites = append(body.Revoke.Invites, invite.ID())
		}
	case 3:
		body.Policy = &roster.Policy{Serial: serial, Author: t.gang[0].ID, Text: "# the thief's\n"}
	case 4:
		deputy := pick(s, t.gang)
		if right := sign(t.key, t.right, roster.Body{Appoint: &roster.Appoint{Peer: deputy.ID}}); right != nil {
			sign(deputy.key, right, roster.Body{Revoke: &roster.Revoke{Peer: victim.ID}})
		}
		return
	case 5:
		body.Revoke = &roster.Revoke{Serial: serial}
		for _, st := range s.said {
			if st.Appoint != nil {
				body.Revoke.Admins = append(body.Revoke.Admins, st.ID())
			}
		}
	default:
		s.bindOwnKey(sign)
		return
	}
	sign(t.key, t.right, body)
}

// bindOwnKey has the thief name a recovery key, and replace the first admin key with its help.
func (s *schedule) bindOwnKey(sign func(crypto.PrivKey, *roster.Statement, roster.Body) *roster.Statement) {
	network := s.first.guard.network
	admin, err := roster.New(roster.Network{ID: network.ID, Root: network.Root}, roster.Memory{}).Admin(s.theft.key, s.Wall())
	if err != nil {
		return
	}
	own, _ := s.newKey()
	binding := sign(s.theft.key, nil, must(admin.Bind(own.GetPublic())).Body)
	if right := sign(own, binding, roster.Body{Replace: &roster.Replace{Key: s.theft.gang[0].ID}}); right != nil {
		sign(own, right, roster.Body{Revoke: &roster.Revoke{}})
	}
}

// answer does on the first node what the admin commands do.
func (s *schedule) answer(since time.Time, ofRoot bool) {
	t := s.theft
	snapshot := must(s.first.guard.Snapshot())
	r := must(snapshot.Open()).Roster()
	theft := roster.Theft{Since: since, Self: s.first.ID, Drop: []peer.ID{t.gang[0].ID}}
	if !ofRoot {
		theft.Admin = t.gang[0].ID
	}
	plan := must(r.Assess(must(snapshot.OpenJournal(r)), theft))
	var statements []*roster.Statement
	if ofRoot {
		s.root, _ = s.newKey()
		statements = must(plan.Replace(s.recovery, s.root, s.Wall()))
		s.events["recovered"]++
	} else {
		statements = must(must(r.Admin(s.root, s.Wall())).Undo(plan))
		s.events["undone"]++
	}
	for _, st := range statements {
		if err := s.first.guard.Submit(st.Text()); err != nil {
			s.t.Fatalf("%v: %s", err, st.Text())
		}
	}
	t.decision = statements[0]
	for _, f := range plan.Fates {
		if f.Stays != f.Was && !f.Dropped {
			s.events[map[bool]string{true: "brought back", false: "voided"}[f.Stays]]++
		}
	}
}

// checkOutcome holds the settled network against the truth. All its members agree with the first by then.
func (s *schedule) checkOutcome() {
	t, r := s.theft, s.first.roster()
	for _, n := range t.gang {
		if s.first.admits(n) || r.Appointment(n.ID) != nil {
			s.t.Errorf("the thief's %s is a member or an admin", n.Name)
		}
	}
	for _, n := range t.members {
		m, isMember := r.Member(n.ID)
		if !isMember && !s.revoked[n.ID] || slices.Contains(m.Tags, "thief") || isMember && n.guard.Ready() != nil {
			s.t.Errorf("%s is a member: %t, has the tags %v, and says %v", n.Name, isMember, m.Tags, n.guard.Ready())
		}
	}
	if got := policyText(r); got != t.policy {
		s.t.Errorf("the policy is %q, and was %q", got, t.policy)
	}
	if s.sign(s.first, s.root, func(a roster.Admin) (*roster.Statement, error) { return a.Apply(s.first.ID, "", nil) }) == nil {
		s.t.Error("no further policy can be applied")
	}
}
