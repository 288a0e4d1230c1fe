package link

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

var errVetted = errors.New("the admission exchange failed")

// Guard asks more of a peer than the token.
type Guard interface {
	// Guarded reports whether it wants an admission exchange. There is one if either end does.
	Guarded() bool
	// Vet runs the admission exchange, after the token proofs and before any other stream is served.
	Vet(protocol.AdmissionStream, peer.ID) error
	// Admit returns why a peer may not have a link now, or nil. It must be quick.
	Admit(peer.ID) error
}

func (m *Manager) guarded() bool { return m.config.Guard != nil && m.config.Guard.Guarded() }

func (m *Manager) vet(s network.Stream, g greeter, dialler bool, theirs *protocol.Greeting) error {
	if m.config.Guard == nil || !theirs.Guarded && !m.guarded() {
		return nil
	}
	vet := m.config.Guard.Vet
	if g.tokenless {
		vet = func(stream protocol.AdmissionStream, p peer.ID) error {
			return m.config.Guests.VetGuest(stream, p, g.guest)
		}
	}
	if err := vet(protocol.AdmissionStream{Stream: s, Dialler: dialler}, s.Conn().RemotePeer()); err != nil {
		m.counters.barred.Add(1)
		return fmt.Errorf("%w: %w", errVetted, err)
	}
	return nil
}

// Admits reports whether a peer may keep a link: both Config.Admit and the guard must agree.
func (m *Manager) Admits(p peer.ID) bool {
	return (m.config.Admit == nil || m.config.Admit(p) == nil) && (m.config.Guard == nil || m.config.Guard.Admit(p) == nil)
}
