//go:build !race

package trust

import (
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/sim"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// rotations is a schedule in which both admins also rotate the token, and members offer each other old and false secrets.
type rotations struct {
	*schedule
	secrets []string
	shutOut map[string]map[peer.ID]bool // by secret: who was revoked when it was made
	held    map[peer.ID]int64           // the date of each node's token
	healed  bool
}

func TestSchedulesWithRotations(t *testing.T) {
	events := map[string]int{}
	for seed := uint64(1); seed <= max(*seeds/4, 6); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := &rotations{newSchedule(t, seed, events), []string{"false"}, map[string]map[peer.ID]bool{}, map[peer.ID]int64{}, false}
			s.play()
		})
	}
	for _, event := range []string{"rotated", "met across tokens", "asked after its revocation"} {
		if events[event] == 0 {
			t.Errorf("no schedule had anything that %s", event)
		}
	}
}

func (s *rotations) play() {
	s.Meet = s.hello
	s.pass(10 * time.Second)
	s.rotate(s.first)
	for end := s.Now + chaos; s.Now < end; s.handOver() {
		if s.act(pick(s.schedule, s.nodes)); s.Rand.IntN(12) == 0 {
			s.rotate(pick(s.schedule, s.nodes[:2]))
		}
		s.pass(time.Duration(s.Rand.IntN(10)) * beat)
	}
	s.healed = true
	s.settle()
	s.rotate(s.first) // the last may have been a removed admin's
	s.settle()
	for range s.nodes {
		s.handOver()
	}
	for _, n := range s.nodes {
		if same := n.guard.Token().Secret() == s.first.guard.Token().Secret(); same != s.first.admits(n) {
			s.t.Errorf("%s has the last token: %t, and is a member: %t", n.Name, same, !same)
		}
	}
}

// hello is what a link asks of both ends before the admission exchange.
func (s *rotations) hello(dialler, listener *sim.Node) bool {
	a, b := s.byID[dialler.ID].guard, s.byID[listener.ID].guard
	// A member that remembers nobody needs a fresh invite.
	if n := s.byID[dialler.ID]; s.healed && s.first.admits(n) && !a.Knows(n.ID) {
		a.token.Store(s.first.guard.token.Load())
	}
	if a.Token().Secret() != b.Token().Secret() {
		if !a.Knows(listener.ID) || !b.Knows(dialler.ID) {
			return false
		}
		s.events["met across tokens"]++
	}
	return s.meet(dialler, listener)
}

func (s *rotations) rotate(admin *simNode) {
	revoked := map[peer.ID]bool{}
	for _, r := range admin.roster().Revocations() {
		revoked[r.Revoke.Peer] = r.Revoke.Peer != admin.ID
	}
	key := admin.key
	if admin == s.first {
		key = s.root
	}
	secret := RotationSecret(admin.key)
	if made := s.sign(admin, key, func(a roster.Admin) (*roster.Statement, error) { return a.Rotate(secret, admin.guard.Token().Rotated) }); made != nil {
		s.events["rotated"]++
		s.secrets = append(s.secrets, secret(made.Rotate.Nonce))
		s.shutOut[secret(made.Rotate.Nonce)] = revoked
	}
}

// handOver has each node ask every other, linked or not, so that only SecretFor stands in the way.
func (s *rotations) handOver() {
	for _, n := range s.nodes {
		for _, other := range s.nodes {
			secret := other.guard.SecretFor(n.ID)
			if s.shutOut[other.guard.Token().Secret()][n.ID] {
				s.events["asked after its revocation"]++
			}
			if s.shutOut[secret][n.ID] {
				s.t.Fatalf("%s gives the new token to %s, which was revoked before it", other.Name, n.Name)
			} else if n.Side == other.Side && n.Running() && other.Running() {
				n.guard.OfferSecret(secret)
			}
		}
		n.guard.OfferSecret(pick(s.schedule, s.secrets[:max(len(s.secrets)-1, 1)]))
		now := n.guard.Token()
		if now.Secret() == "false" || now.Rotated < s.held[n.ID] || now.ID() != s.token.ID() {
			s.t.Fatalf("%s went from the token of %d to a false or earlier one, of %d", n.Name, s.held[n.ID], now.Rotated)
		}
		s.held[n.ID] = now.Rotated
	}
}
