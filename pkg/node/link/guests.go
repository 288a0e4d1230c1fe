package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

var (
	errHidden       = fmt.Errorf("%w: it is a guest, and the rules do not connect the two", ErrRefused)
	errNotForGuests = errors.New("a link with a guest does not carry it")
)

// Guests judges the links of a managed network that have a guest at one end, and so prove no token.
type Guests interface {
	// GuestSecret keys their hellos.
	GuestSecret() [32]byte
	// IsGuest reports whether a key, which may be this node's, is or was a guest. It must be quick.
	IsGuest(peer.ID) bool
	// Acquainted reports whether two keys may know of each other, which is in doubt only for a guest.
	Acquainted(a, b peer.ID) bool
	// VetGuest takes the place of Guard.Vet.
	VetGuest(s protocol.AdmissionStream, p peer.ID, saysGuest bool) error
}

// greeter is what one hello has settled so far.
type greeter struct {
	protocol.HelloTranscript
	tokenless bool // one end says that it is a guest
	guest     bool // the peer does
}

func (m *Manager) isGuest(p peer.ID) bool {
	return m.config.Guests != nil && m.config.Guests.IsGuest(p)
}

func (m *Manager) acquainted(a, b peer.ID) bool {
	return m.config.Guests == nil || m.config.Guests.Acquainted(a, b)
}

// opening returns our first frame of a hello.
func (m *Manager) opening(nonce []byte) protocol.Hello {
	return protocol.Hello{Nonce: nonce, Guest: m.isGuest(m.host.ID())}
}

// noteOpening takes in the peer's first frame.
func (m *Manager) noteOpening(g *greeter, theirs protocol.Hello) {
	g.guest = theirs.Guest && m.config.Guests != nil
	g.tokenless = g.guest || m.isGuest(m.host.ID())
}

func (m *Manager) secretOf(g greeter) [32]byte {
	if g.tokenless {
		return m.config.Guests.GuestSecret()
	}
	return *m.secret.Load()
}

// serves reports whether a link carries a protocol. Without the token, it is only those
// that check the access rules or tell nothing, so a protocol that is added later is closed to guests.
func (l *link) serves(id libp2pprotocol.ID) bool {
	switch id {
	case protocol.ExtractProtocol:
		return l.tokenless
	case protocol.TunnelProtocol, protocol.StreamsID, protocol.PortProtocol, protocol.PunchProtocol, protocol.AliveProtocol, circuit.ProtoIDv2Hop, circuit.ProtoIDv2Stop:
		return true
	default:
		return !l.tokenless
	}
}

// dial never shows this node, and its address, to a guest that is not to know of it.
func (m *Manager) dial(ctx context.Context, p peer.ID, routes []transport.Route) (network.Conn, error) {
	if !m.acquainted(m.host.ID(), p) {
		return nil, errHidden
	}
	return m.host.Dial(ctx, p, routes)
}

// misjudged reports whether the peer of c has become a guest since it was admitted, or has ceased to be one.
func (m *Manager) misjudged(c network.Conn) bool {
	guest := m.isGuest(c.RemotePeer())
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.links[c]
	return l != nil && l.guest != guest
}

// circuitRules keeps a guest from calling, through our relay, a member that it is not to know of.
type circuitRules struct{ *Manager }

func (circuitRules) AllowReserve(peer.ID, ma.Multiaddr) bool { return true }

func (r circuitRules) AllowConnect(from peer.ID, _ ma.Multiaddr, to peer.ID) bool {
	return r.acquainted(from, to)
}
