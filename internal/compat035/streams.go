package compat035

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// userPatience is how long a stream waits for its caller's entry in the
	// users bucket. A 0.35 client writes that and calls at once, and calls once.
	userPatience = 4 * time.Second
	// userDelay is the time that a peer gets to take in our own such entry. It
	// shows that it has only with its next block, which may be 15 s away.
	userDelay = 750 * time.Millisecond
	userPoll  = 25 * time.Millisecond
)

// ErrUnreachable means that there is no connection to a 0.35 peer.
var ErrUnreachable = errors.New("the 0.35 peer is not connected")

func streamProtocols() []libp2pprotocol.ID {
	return []libp2pprotocol.ID{protocol.LegacyVPN, protocol.LegacyService, protocol.LegacyFile, protocol.LegacyEgress}
}

// Handle serves one of 0.35's protocols to the peers that the wire Carries, and
// but for packets only to those that the users bucket lists.
func (w *Wire) Handle(id libp2pprotocol.ID, handle network.StreamHandler) (stop func()) {
	if w == nil {
		return func() {}
	}
	w.handlers[id].Store(&handle)
	return func() { w.handlers[id].Store(nil) }
}

// accept stands in front of every handler.
func (w *Wire) accept(s network.Stream) {
	p, handle := s.Conn().RemotePeer(), w.handlers[s.Protocol()].Load()
	allowed := handle != nil && w.Carries(p)
	if handle != nil && s.Protocol() != protocol.LegacyVPN {
		allowed = w.poll(w.ctx, userPatience, func() bool {
			_, listed := w.ledger.Lookup(protocol.UsersBucket, p.String())
			return listed && w.Carries(p)
		})
	}
	if !allowed {
		w.counters.add(streamsRefused, 1)
		_ = s.Reset()
		return
	}
	(*handle)(s)
}

// Open opens a stream for a service, a file or an exit to a peer that the wire
// Carries. The caller must have put this node in the users bucket.
func (w *Wire) Open(ctx context.Context, p peer.ID, id libp2pprotocol.ID) (network.Stream, error) {
	g := w.admittedGuest(p)
	if g == nil {
		return nil, ErrUnreachable
	}
	w.poll(ctx, userPatience, func() bool { return w.knowsUs(g) })
	s, err := w.open(ctx, g, id)
	if err != nil {
		return nil, err
	}
	// The peer sees no stream until something is written, and we may have nothing to say.
	if _, err := s.Write(nil); err != nil {
		return nil, errors.Join(err, s.Reset())
	}
	return s, nil
}

// knowsUs reports whether a guest can be taken to list this node as a user.
func (w *Wire) knowsUs(g *guest) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return g.said.listsUs || !g.introduced.IsZero() && time.Since(g.introduced) >= userDelay
}

func (w *Wire) poll(ctx context.Context, patience time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); {
		if time.Now().After(deadline) || !sleep(ctx, userPoll) {
			return false
		}
	}
	return true
}

// open does not wait for the peer to accept the protocol.
func (w *Wire) open(ctx context.Context, g *guest, id libp2pprotocol.ID) (network.Stream, error) {
	conn := w.connection(g)
	if conn == nil {
		return nil, ErrUnreachable
	}
	s, err := conn.NewStream(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.SetProtocol(id); err != nil {
		return nil, errors.Join(err, s.Reset())
	}
	return lazyStream{s, multistream.NewMSSelect(s, id)}, nil
}

// lazyStream sends the protocol's name with its first write.
type lazyStream struct {
	network.Stream
	negotiated io.ReadWriter
}

func (s lazyStream) Read(p []byte) (int, error)  { return s.negotiated.Read(p) }
func (s lazyStream) Write(p []byte) (int, error) { return s.negotiated.Write(p) }
