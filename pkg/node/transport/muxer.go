package transport

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/security/noise"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	yamuxHeader = 12
	// framePayload makes a full frame one message of Noise.
	framePayload = noise.MaxPlaintextLength - yamuxHeader
	// maxWindow lets a stream all but fill 1 Gbit/s at 150 ms. A window grows only while its stream is read that fast.
	maxWindow = 32 << 20
	// smallWrites is how much may wait in yamux without holding up a further write.
	smallWrites = 4 << 10
)

// muxer is yamux, except that a stream's write waits for its last one to leave. Left
// alone, yamux queues 4 MB of a busy stream, ahead of every other on the connection.
type muxer struct{ yamux *yamux.Transport }

func newMuxer() muxer {
	t := *yamux.DefaultTransport
	t.EnableKeepAlive = false // TCP has its own, and a circuit rides connections that do
	t.MaxIncomingStreams, t.MaxMessageSize, t.MaxStreamWindowSize = maxStreams, yamuxHeader+framePayload, maxWindow
	return muxer{&t}
}

func (m muxer) NewConn(conn net.Conn, isServer bool, scope network.PeerScope) (network.MuxedConn, error) {
	counted := &countedConn{Conn: conn, closed: make(chan struct{})}
	muxed, err := m.yamux.NewConn(counted, isServer, scope)
	if err != nil {
		return nil, err
	}
	return &muxedConn{muxed, counted}, nil
}

// countedConn counts the streams' bytes into yamux and out of it.
type countedConn struct {
	net.Conn
	queued, written atomic.Int64
	progress        wake.Signal
	windows         windows
	closed          chan struct{}
	closing         sync.Once
}

// Write is called with one frame at a time.
func (c *countedConn) Write(frame []byte) (int, error) {
	n, err := c.Conn.Write(c.windows.mend(frame))
	c.written.Add(int64(len(frame) - yamuxHeader))
	c.progress.Raise()
	return n, err
}

func (c *countedConn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

type muxedConn struct {
	network.MuxedConn
	counted *countedConn
}

func (c *muxedConn) OpenStream(ctx context.Context) (network.MuxedStream, error) {
	return c.wrap(c.MuxedConn.OpenStream(ctx))
}

func (c *muxedConn) AcceptStream() (network.MuxedStream, error) {
	return c.wrap(c.MuxedConn.AcceptStream())
}

func (c *muxedConn) wrap(s network.MuxedStream, err error) (network.MuxedStream, error) {
	if err != nil {
		return nil, err
	}
	return &muxedStream{MuxedStream: s, conn: c.counted, forget: c.counted.windows.follow(s)}, nil
}

type muxedStream struct {
	network.MuxedStream
	conn     *countedConn
	last     atomic.Int64 // the connection's count of queued bytes after our last write
	deadline atomic.Pointer[time.Time]
	forget   func() // its window
}

// Read takes less than half of any window, which windows.mend depends on.
func (s *muxedStream) Read(p []byte) (int, error) {
	return s.MuxedStream.Read(p[:min(len(p), framePayload)])
}

func (s *muxedStream) Write(p []byte) (written int, err error) {
	for payload := range slices.Chunk(p, framePayload) {
		s.awaitTurn()
		n, err := s.MuxedStream.Write(payload)
		// Counted only now, so that a stream whose reader has stalled holds up no other.
		s.last.Store(s.conn.queued.Add(int64(n)))
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (s *muxedStream) hasTurn() bool { return s.last.Load()-s.conn.written.Load() <= smallWrites }

// awaitTurn also returns when the write is bound to fail. It leaves the error to yamux.
func (s *muxedStream) awaitTurn() {
	if s.hasTurn() {
		return
	}
	progress, stop := s.conn.progress.Watch()
	defer stop()
	for !s.hasTurn() {
		var expired <-chan time.Time
		if deadline := s.deadline.Load(); deadline != nil && !deadline.IsZero() {
			expired = time.After(time.Until(*deadline))
		}
		select {
		case <-progress:
		case <-expired:
			return
		case <-s.conn.closed:
			return
		}
	}
}

// ended releases a write that waits, once the stream takes no more.
func (s *muxedStream) ended(err error) error {
	s.deadline.Store(new(time.Now()))
	s.conn.progress.Raise()
	return err
}

// closed is ended for both directions.
func (s *muxedStream) closed(err error) error {
	s.forget()
	return s.ended(err)
}

func (s *muxedStream) Close() error      { return s.closed(s.MuxedStream.Close()) }
func (s *muxedStream) CloseWrite() error { return s.ended(s.MuxedStream.CloseWrite()) }
func (s *muxedStream) Reset() error      { return s.closed(s.MuxedStream.Reset()) }

func (s *muxedStream) ResetWithError(code network.StreamErrorCode) error {
	return s.closed(s.MuxedStream.ResetWithError(code))
}

func (s *muxedStream) SetDeadline(t time.Time) error {
	if err := s.SetReadDeadline(t); err != nil {
		return err
	}
	return s.SetWriteDeadline(t)
}

func (s *muxedStream) SetWriteDeadline(t time.Time) error {
	err := s.MuxedStream.SetWriteDeadline(t)
	s.deadline.Store(&t)
	s.conn.progress.Raise()
	return err
}
