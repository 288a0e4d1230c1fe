package link

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/mudler/edgevpn/pkg/node/transport"
)

// openTries bounds the links on which one stream is tried.
const openTries = 4

// ErrNotSupported means that the member does not serve the protocol.
var ErrNotSupported = errors.New("the member does not offer this")

// stream counts its traffic for the watchdog.
type stream struct {
	network.Stream
	link *link
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	if n > 0 {
		s.link.reads.Add(1)
	}
	return n, err
}

func (s *stream) Write(p []byte) (int, error) {
	s.link.writes.Add(1)
	return s.Stream.Write(p)
}

// Handle serves a protocol to members. Anybody else's streams are reset.
func (m *Manager) Handle(id libp2pprotocol.ID, handle network.StreamHandler) {
	m.handle(id, handle, false)
}

func (m *Manager) handle(id libp2pprotocol.ID, handle network.StreamHandler, exemptToo bool) {
	// Not through the host, which would push its new list of protocols to every peer.
	m.host.Mux().AddHandler(id, func(_ libp2pprotocol.ID, opened io.ReadWriteCloser) error {
		s, _ := opened.(network.Stream)
		if admitted, ok := m.fromLink(s, id); ok {
			s = admitted
		} else if !exemptToo || !m.IsExempt(s.Conn().RemotePeer()) {
			m.counters.streamsRefused.Add(1)
			return s.ResetWithError(network.StreamGated)
		}
		handle(s)
		return nil
	})
}

// Unhandle stops serving a protocol.
func (m *Manager) Unhandle(id libp2pprotocol.ID) { m.host.Mux().RemoveHandler(id) }

// Movable declares that the users of a protocol open their streams again when
// they are cut, so these need not hold a link open after a better one is up.
func (m *Manager) Movable(id libp2pprotocol.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.movable[id] = true
}

// OpenStream opens a stream to a member, dialling if need be. The member has
// accepted the stream by the time it returns, so it never lies on a dead link.
func (m *Manager) OpenStream(ctx context.Context, p peer.ID, id libp2pprotocol.ID) (network.Stream, error) {
	return m.open(ctx, p, id, transport.Circuit)
}

func (m *Manager) open(ctx context.Context, p peer.ID, id libp2pprotocol.ID, least transport.Kind) (network.Stream, error) {
	for try := 1; ; try++ {
		l, err := m.connect(ctx, p, least)
		if err != nil {
			return nil, err
		}
		s, err := m.openOn(ctx, l, id)
		switch {
		case err == nil:
			return s, nil
		case errors.Is(err, multistream.ErrNotSupported[libp2pprotocol.ID]{}):
			return nil, fmt.Errorf("%w: %s", ErrNotSupported, id)
		case errors.Is(err, errNotForGuests):
			return nil, err
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case try == openTries:
			return nil, err
		case l.conn.IsClosed():
			m.disconnected(nil, l.conn)
		}
	}
}

// openOn gives up as soon as l is no longer the link to use.
func (m *Manager) openOn(ctx context.Context, l *link, id libp2pprotocol.ID) (network.Stream, error) {
	if !l.serves(id) {
		return nil, fmt.Errorf("%w: %w", ErrNotSupported, errNotForGuests)
	}
	raw, err := l.conn.NewStream(network.WithAllowLimitedConn(ctx, "member"))
	if err != nil {
		return nil, err
	}
	s := &stream{Stream: raw, link: l}
	if err := s.SetProtocol(id); err != nil {
		return nil, errors.Join(err, s.Reset())
	}
	accepted := make(chan error, 1)
	m.mu.Lock()
	l.expectLocked()
	started := m.goLocked(func() { accepted <- multistream.SelectProtoOrFail(id, s) })
	m.mu.Unlock()
	if !started {
		return nil, errors.Join(ErrClosed, s.Reset())
	}
	for err == nil {
		m.mu.Lock()
		changed, failing := m.changed, l.health != healthy || l.doubted != 0
		m.mu.Unlock()
		if failing {
			err = errInterrupted
			break
		}
		select {
		case err = <-accepted:
			if err == nil {
				return s, nil
			}
		case <-changed:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	_ = s.Reset()
	return nil, err
}

// FromMember is the check that Handle makes, for a handler that serves others too.
// It returns the stream to use in place of s, if s came over a link.
func (m *Manager) FromMember(s network.Stream) (network.Stream, bool) {
	return m.fromLink(s, s.Protocol())
}

func (m *Manager) fromLink(s network.Stream, id libp2pprotocol.ID) (network.Stream, bool) {
	l := m.admitted(s.Conn())
	if l == nil || !l.serves(id) {
		return nil, false
	}
	l.reads.Add(1)
	return &stream{Stream: s, link: l}, true
}
