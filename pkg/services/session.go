package services

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

const (
	// MaxPerMember bounds the connections that a node serves to one member at once.
	// Each can hold 256 KB that its reader has not taken.
	MaxPerMember = 2048
	// MaxConnections bounds those of all members together.
	MaxConnections = 4096

	// maxGrowth is what fast connections share, beyond those 256 KB, to fill a long path.
	maxGrowth = 64 << 20

	// acceptBacklog is how many streams of a session may be opened and not yet accepted.
	acceptBacklog = 256

	// handshakeTimeout is how long the side that accepted a stream waits for its first frame.
	handshakeTimeout = 30 * time.Second
)

// session is a multiplexed connection of a mesh.
type session struct {
	*yamux.Session
	budget *budget
}

// newSession multiplexes conn. The far side may open up to maxIncoming streams.
//
// Connections are not libp2p streams of their own because libp2p's QUIC allows 256 of those and gives them all one
// receive window, so two stalled downloads would stop everything else between two nodes, the ledger included.
func newSession(conn net.Conn, dialled bool, maxIncoming uint32, b *budget) *session {
	c := yamux.DefaultConfig()
	c.AcceptBacklog = acceptBacklog
	c.MaxIncomingStreams = maxIncoming
	c.KeepAliveInterval = 15 * time.Second
	c.ConnectionWriteTimeout = 45 * time.Second // also a ping's, which may queue behind bulk data on a slow link
	c.LogOutput = io.Discard
	start := yamux.Server
	if dialled {
		start = yamux.Client
	}
	s, err := start(conn, c, func() (yamux.MemoryManager, error) { return &windowShare{budget: b}, nil })
	if err != nil {
		panic(err) // only for an invalid configuration, and this one is constant
	}
	return &session{s, b}
}

func (s *session) newConn(stream *yamux.Stream) *Conn {
	return &Conn{Conn: stream, stream: stream, budget: s.budget}
}

// open starts a stream.
func (s *session) open(ctx context.Context) (*Conn, error) {
	stream, err := s.OpenStream(ctx)
	if err != nil {
		return nil, err
	}
	return s.newConn(stream), nil
}

// acceptAll runs handle on a goroutine for each stream of s, until s ends and every handler has returned.
// The handlers' context ends with the session.
func acceptAll(ctx context.Context, s *session, handle func(context.Context, *Conn)) {
	ctx, cancel := context.WithCancel(ctx)
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer cancel()
	for {
		stream, err := s.AcceptStream()
		if err != nil {
			return
		}
		handlers.Go(func() {
			c := s.newConn(stream)
			defer c.Close()
			handle(ctx, c)
		})
	}
}

// budget counts what the fast connections of one mesh hold beyond the others.
type budget struct {
	growth atomic.Int64 // the bytes by which streams have grown their receive windows
	bursts atomic.Int32
}

// windowShare is one stream's part of the growth.
type windowShare struct {
	budget *budget

	mu   sync.Mutex
	held int64
	done bool
}

var errNoGrowth = errors.New("the receive windows have reached their limit")

func (w *windowShare) ReserveMemory(size int, priority uint8) error {
	if priority == 255 {
		return nil // the initial window, which the limits on connections cover; a refusal would end the session
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.budget.growth.Add(int64(size)) > maxGrowth || w.done {
		w.budget.growth.Add(-int64(size))
		return errNoGrowth
	}
	w.held += int64(size)
	return nil
}

// ReleaseMemory does nothing: yamux never shrinks a window.
func (w *windowShare) ReleaseMemory(int) {}

func (w *windowShare) Done() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.budget.growth.Add(-w.held)
	w.held, w.done = 0, true
}
