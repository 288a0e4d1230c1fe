package link

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/limit"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

const (
	maxReservations    = 4096
	maxCircuitsPerPeer = 256
	relayBuffer        = 16 << 10 // for each direction of each circuit
	// A reservation lasts as long as the connection. libp2p wants a date, and
	// compares it with the client's clock, so the date is beyond any skew.
	reservationLife = 200 * 365 * 24 * time.Hour
	// circuitSetupTimeout replaces the minute for which libp2p waits for a
	// relay's answer, during which it tries no other relay for that peer.
	circuitSetupTimeout = 4 * time.Second
)

// RelayClient returns the host that libp2p's circuit client should use. It
// proves the token to a relay that is a member, and uses any other as it is.
func (m *Manager) RelayClient() host.Host { return clientHost{m.host, m} }

type clientHost struct {
	host.Host
	manager *Manager
}

func (h clientHost) Connect(ctx context.Context, relay peer.AddrInfo) error {
	h.Peerstore().AddAddrs(relay.ID, relay.Addrs, peerstore.TempAddrTTL)
	if err := h.manager.ConnectDirect(ctx, relay.ID); !errors.Is(err, ErrForeign) {
		return err
	}
	return h.Host.Connect(ctx, relay)
}

func (h clientHost) NewStream(ctx context.Context, p peer.ID, ids ...libp2pprotocol.ID) (network.Stream, error) {
	s, err := h.manager.open(ctx, p, ids[0], transport.WebSocket)
	if errors.Is(err, ErrForeign) {
		s, err = h.Host.NewStream(ctx, p, ids...)
	}
	if err != nil {
		return nil, err
	}
	return &impatient{Stream: s}, nil
}

// impatient shortens the first deadline set on a stream.
type impatient struct {
	network.Stream
	shortened atomic.Bool
}

func (s *impatient) SetDeadline(t time.Time) error {
	if !s.shortened.Swap(true) {
		t = time.Now().Add(circuitSetupTimeout)
	}
	return s.Stream.SetDeadline(t)
}

// ServeRelay relays circuits between members, for no one else, and with no cap
// on their time or bytes. All together they get bitsPerSecond, unless it is 0.
func (m *Manager) ServeRelay(bitsPerSecond int64) (io.Closer, error) {
	h := serverHost{Host: m.host, manager: m, limit: rate.NewLimiter(rate.Inf, 0)}
	if bitsPerSecond > 0 {
		h.limit = limit.Bandwidth(bitsPerSecond, relayBuffer)
	}
	return relay.New(h, relay.WithACL(circuitRules{m}), relay.WithResources(relay.Resources{
		ReservationTTL:        reservationLife,
		MaxReservations:       maxReservations,
		MaxReservationsPerIP:  maxReservations,
		MaxReservationsPerASN: maxReservations,
		MaxCircuits:           maxCircuitsPerPeer,
		BufferSize:            relayBuffer,
	}))
}

// serverHost shows libp2p's relay nothing but members and exempt peers.
type serverHost struct {
	host.Host
	manager *Manager
	limit   *rate.Limiter
}

func (h serverHost) SetStreamHandler(id libp2pprotocol.ID, handle network.StreamHandler) {
	h.manager.handle(id, func(s network.Stream) { handle(relayed{s, h}) }, true)
}

func (h serverHost) RemoveStreamHandler(id libp2pprotocol.ID) { h.manager.Unhandle(id) }

// NewStream never dials: the client that holds a reservation keeps the link.
func (h serverHost) NewStream(ctx context.Context, p peer.ID, ids ...libp2pprotocol.ID) (network.Stream, error) {
	l, _, err := h.manager.usable(p, transport.WebSocket)
	var s network.Stream
	switch {
	case l != nil:
		s, err = h.manager.openOn(ctx, l, ids[0])
	case h.manager.IsExempt(p):
		s, err = h.Host.NewStream(network.WithNoDial(ctx, "relay"), p, ids...)
	default:
		err = errors.Join(network.ErrNoConn, err)
	}
	if err != nil {
		return nil, err
	}
	return relayed{s, h}, nil
}

// relayed is one leg of a circuit.
type relayed struct {
	network.Stream
	host serverHost
}

func (s relayed) Write(p []byte) (int, error) {
	if err := s.host.limit.WaitN(s.host.manager.ctx, len(p)); err != nil {
		return 0, err
	}
	s.host.manager.counters.relayedBytes.Add(uint64(len(p)))
	return s.Stream.Write(p)
}
