//go:build !race

package trust

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

const (
	simIssuer   = "https://id.example.com"
	simLifetime = 48 * time.Hour
	simGrace    = 24 * time.Hour
)

// signIns is a week in which people sign in through partitions, while the issuer retires keys, has outages
// and disables one of them, and members bring forged and stolen tokens. Nodes meet, but keep no ledger.
type signIns struct {
	*schedule
	now      time.Time
	keys     []ed25519.PrivateKey // of which the issuer lists the last
	outage   time.Time            // when the present one began
	people   []*simNode
	signed   map[*simNode]time.Time
	tokens   []string
	intruder *simNode
}

func TestSchedulesWithSignIns(t *testing.T) {
	events := map[string]int{}
	for seed := uint64(1); seed <= max(*seeds/8, 3); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { (&signIns{schedule: newSchedule(t, seed, events)}).play() })
	}
	for _, event := range []string{"outlasted its end in an outage", "stood on an admin's word", "expired"} {
		if events[event] == 0 {
			t.Errorf("no schedule had a membership that %s", event)
		}
	}
}

// open starts a network that has an issuer, and people who have yet to sign in.
func (s *signIns) open() {
	s.now, s.signed, s.intruder = s.Wall(), map[*simNode]time.Time{}, s.nodes[3]
	s.newIssuerKey()
	text := fmt.Sprintf("login: {issuer: %q, client: c, lifetime: %s, admit: {domains: example.com}}", simIssuer, simLifetime)
	s.sign(s.first, s.root, func(a roster.Admin) (*roster.Statement, error) { return a.Apply(s.first.ID, text, nil) })
	s.people = []*simNode{s.add(), s.add(), s.add()}
	for _, n := range s.nodes {
		n.guard.clock, n.guard.logins.fetch = func() time.Time { return s.now }, s.fetch
	}
	s.gather()
}

func (s *signIns) play() {
	s.open()
	for _, n := range s.people {
		s.login(n)
	}
	s.gather()
	for end := s.now.Add(7 * 24 * time.Hour); s.now.Before(end); {
		s.happen()
		s.wait(time.Duration(s.Rand.IntN(120)) * time.Minute)
		s.introduce(pick(s.schedule, s.nodes), pick(s.schedule, s.nodes))
	}

	// One signs in under a key that is then retired. Without an admin, all must come to refuse it; with one, all to accept it.
	s.outage = time.Time{}
	s.wait(2 * time.Hour)
	s.login(s.people[1])
	s.gather()
	adminAway := s.Rand.IntN(2) == 0
	if s.newIssuerKey(); adminAway {
		s.nodes = s.nodes[2:]
	}
	s.wait(2 * time.Hour)
	s.gather()
	s.wait(simGrace)
	s.gather()
	for _, n := range s.nodes {
		if n != s.intruder && !slices.Contains(s.people, n) && (n.admits(s.people[1]) == adminAway || n.admits(s.people[0])) {
			s.t.Errorf("with the admins away: %t, %s admits the one under a retired key: %t, and the disabled one: %t", adminAway, n.Name, n.admits(s.people[1]), n.admits(s.people[0]))
		}
	}
	if !adminAway {
		s.events["stood on an admin's word"]++
	}
}

func (s *signIns) happen() {
	switch n, dice := pick(s.schedule, s.nodes), s.Rand.IntN(100); {
	case !s.outage.IsZero() && s.now.Sub(s.outage) > 18*time.Hour:
		s.outage = time.Time{}
		s.wait(2 * time.Hour)
	case dice < 4 && s.outage.IsZero():
		s.outage = s.now
	case dice < 5 && s.outage.IsZero():
		s.newIssuerKey()
	case dice < 12 && s.outage.IsZero():
		s.login(pick(s.schedule, s.people[1:])) // the first is disabled at the issuer
	case dice < 25:
		s.lie(n)
	case dice < 45:
		n.Side = s.Rand.IntN(2)
	}
}

func (s *signIns) newIssuerKey() {
	key, _ := s.newKey()
	s.keys = append(s.keys, must(key.Raw()))
}

func (s *signIns) fetch(context.Context, string) ([]sso.Key, error) {
	if !s.outage.IsZero() {
		return nil, errors.New("the issuer is down")
	}
	return sso.ParseKeys(must(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: s.keys[len(s.keys)-1].Public()}}})))
}

func (s *signIns) issue(key ed25519.PrivateKey, n *simNode) string {
	claims := fmt.Appendf(nil, `{"iss":%q,"aud":"c","iat":%d,"nonce":%q,"sub":%q,"email":"%[4]s@example.com","email_verified":true}`,
		simIssuer, s.now.Unix(), sso.Binding(s.token.ID(), n.ID), n.Name)
	return must(must(must(jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, nil)).Sign(claims)).CompactSerialize())
}

func (s *signIns) login(n *simNode) {
	s.now = s.now.Add(earlyFetch)
	token := s.issue(s.keys[len(s.keys)-1], n)
	if err := n.guard.Login(token); err != nil {
		s.t.Fatalf("%s cannot sign in: %v", n.Name, err)
	}
	s.tokens, s.signed[n] = append(s.tokens, token), s.now
}

// lie has a member take in, and so pass on if it can, the intruder's sign-in with a stolen token or one that it has signed itself.
func (s *signIns) lie(n *simNode) {
	token := pick(s.schedule, s.tokens)
	if s.Rand.IntN(2) == 0 {
		token = s.issue(must(s.intruder.key.Raw()), s.intruder)
	}
	_ = s.intruder.guard.Login(token)
	n.guard.learn(s.intruder.guard.ownLogin())
	s.introduce(s.intruder, n)
}

func (s *signIns) introduce(a, b *simNode) {
	if clear(s.refused); a != b && a.Side == b.Side {
		s.meet(a.Node, b.Node)
	}
}

func (s *signIns) gather() {
	for range 2 {
		s.wait(retryFetch)
		for _, a := range s.nodes {
			a.Side = 0
			s.introduce(a, s.nodes[0])
		}
	}
}

// wait runs the nodes' upkeep each hour, and just before a membership ends.
func (s *signIns) wait(d time.Duration) {
	for end := s.now.Add(d); s.now.Before(end); {
		step := min(end.Sub(s.now), time.Hour)
		for _, n := range s.nodes {
			if ahead := time.UnixMilli(n.roster().NextLoginEnd(simIssuer)).Sub(s.now) - retryFetch; ahead > 0 {
				step = min(step, ahead)
			}
		}
		began := s.now
		s.now = s.now.Add(step)
		for _, n := range s.nodes {
			before := n.roster()
			n.guard.learn()
			n.guard.tendIssuers(s.t.Context())
			s.check(n, before, began)
		}
	}
}

func (s *signIns) check(n *simNode, before *roster.Roster, began time.Time) {
	if n.admits(s.intruder) {
		s.t.Fatalf("%s admits the intruder", n.Name)
	}
	for _, p := range s.people {
		m, was := before.Member(p.ID)
		inOutage := !s.outage.IsZero() && time.UnixMilli(m.Until).Sub(s.outage) > 2*retryFetch && began.After(s.outage)
		switch age, is := s.now.Sub(s.signed[p]), n.admits(p); {
		case is && age > simLifetime+simGrace:
			s.t.Fatalf("%s admits %s, %s after its last sign-in", n.Name, p.Name, age)
		case was && !is && inOutage && before.LoginOf(p.ID).Token().SignedBy(before.Memory().Issuers[simIssuer].Keys):
			s.t.Fatalf("%s has dropped %s, %s into an outage", n.Name, p.Name, s.now.Sub(s.outage))
		case was && !is:
			s.events["expired"]++
		case is && age > simLifetime:
			s.events["outlasted its end in an outage"]++
		}
	}
}

// The invite is older than the sign-in, so its use is kept but sets no terms.
func TestAnEndedSignInThatShowsAGuestsInviteIsRefused(t *testing.T) {
	s := &signIns{schedule: newSchedule(t, 1, map[string]int{})}
	s.open()
	m, person := s.first.guard, s.people[0]
	secret, invited := s.newKey()
	invite := must(must(m.view.Load().roster.Admin(s.root, s.now)).Invite(invited, []string{protocol.GuestTag}, s.now.Add(2*simLifetime), 1))
	m.learn(invite)
	s.login(person)
	s.gather()
	s.wait(simLifetime + time.Hour)

	refusal := m.witnessGuest(person.ID, must(m.network.Join(invite, secret, person.key, "")).Text())
	if v := m.view.Load(); !v.isGuest(person.ID) || v.roster.LoginOf(person.ID) == nil {
		t.Fatalf("the use of the invite is not kept beside the sign-in: %q", refusal)
	}
	if answer := m.answerGuest(person.ID, refusal, protocol.Format); answer.Refusal == "" || answer.Statements != nil {
		t.Errorf("the answer is %+v", answer)
	}
}

// Tokens are dated in whole seconds, by the issuer's clock, so one that follows a revocation can seem to precede it.
func TestARevokedPersonIsToldSoWhateverTheTokensDate(t *testing.T) {
	for _, gap := range []time.Duration{-time.Minute, 0, time.Minute} {
		s := &signIns{schedule: newSchedule(t, 1, map[string]int{})}
		s.open()
		admin, person := s.first, s.people[0]
		s.login(person)
		s.gather()
		s.now = s.now.Add(time.Hour)
		admin.guard.learn(must(must(admin.roster().Admin(s.root, s.now)).RevokeUser(person.Name+"@example.com", peer.ID.String))...)

		laptop, revoked := s.people[1], s.now
		laptop.Name, s.now = person.Name, revoked.Add(gap-earlyFetch)
		s.login(laptop)
		s.now = revoked.Add(time.Minute)
		s.introduce(laptop, admin)
		if err := laptop.guard.Ready(); err == nil || !strings.Contains(err.Error(), "its person is revoked") {
			t.Errorf("a token of %s after the revocation: %v", gap, err)
		}
	}
}
