package trust

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// refusal is a peer's word on why it does not admit us.
type refusal struct {
	reason protocol.AdmissionRefusal
	at     time.Time
}

// explain says what a reason means, and reports whether it is final for an invite.
func explain(reason protocol.AdmissionRefusal) (message string, final bool) {
	const again = ": ask an admin for a new one (`edgevpn invite`)"
	switch reason {
	case protocol.AdmissionInviteExpired:
		return roster.ErrExpired.Error() + again, true
	case protocol.AdmissionInviteWithdrawn:
		return roster.ErrWithdrawn.Error() + again, true
	case protocol.AdmissionInviteUsedUp:
		return roster.ErrUsedUp.Error() + again, true
	case protocol.AdmissionInviteClock:
		return roster.ErrClock.Error() + ": set the one that is wrong", true
	case protocol.AdmissionLoginRefused:
		return "the policy does not admit the account that has signed in, or its person is revoked: sign in with another, or ask an admin", true
	case protocol.AdmissionLoginUnverified:
		return "a member cannot check this node's sign-in against the issuer's keys: sign in again, or see that the member can reach the issuer", true
	case protocol.AdmissionLoginStale:
		return "this node's sign-in has expired, or a member's clock is wrong: run `edgevpn login`", true
	default:
		return "", false
	}
}

func (p admission) noteRefusal(reason protocol.AdmissionRefusal) {
	// Anybody with the token can say no, so only those that the invite names end the attempt.
	// A node that has been a member keeps running, so that an admin can bring it back.
	message, final := explain(reason)
	if final && p.ownLogin() == nil && slices.ContainsFunc(p.inviters, func(a peer.AddrInfo) bool { return a.ID == p.peer }) && p.view.Load().admit(p.self) != nil && !p.wasMember(p.self) {
		select {
		case p.rejected <- errors.New(message):
		default:
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.refusals, func(_ peer.ID, r refusal) bool { return time.Since(r.at) > refusalLife })
	if final && len(p.refusals) < maxRefusals {
		p.refusals[p.peer] = refusal{reason, time.Now()}
	}
}

// latestRefusal returns the reason that a peer has last given for refusing this node's invite, if that is recent.
func (m *managed) latestRefusal() protocol.AdmissionRefusal {
	m.mu.Lock()
	defer m.mu.Unlock()
	var latest refusal
	for _, r := range m.refusals {
		if r.at.After(latest.at) && time.Since(r.at) < refusalLife {
			latest = r
		}
	}
	return latest.reason
}

// Rejected receives the reason if the member that issued this node's invite refuses it.
func (g *Guard) Rejected() <-chan error {
	if g.managed == nil {
		return nil
	}
	return g.managed.rejected
}
