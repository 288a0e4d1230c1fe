package services

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// linkTimeout bounds the search for an owner. A caller waits only for dialPatience of it; the rest serves the
	// caller's next try.
	linkTimeout  = 15 * time.Second
	dialPatience = 6 * time.Second
	// maxSilence is how long a link may deliver nothing at all while a request on it waits for its answer.
	maxSilence = 3 * time.Second
	// linkIdle is how long a link without connections is kept, at least.
	linkIdle = time.Minute
)

var errSilent = errors.New("no answer")

// link is the session that carries this node's connections to one owner.
type link struct {
	owner peer.ID
	ready chan struct{} // closed once the next three are set

	conn    net.Conn
	session *session
	err     error

	reads atomic.Uint64 // counts deliveries from the owner
	used  atomic.Bool   // a connection was opened since the last look for idleness
}

// linkTo returns the current link to owner, which it starts if there is none or a better path has come up.
// fresh tells which.
func (m *Local) linkTo(owner peer.ID) (l *link, fresh bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l = m.links[owner]; l != nil && !m.superseded(l) {
		l.used.Store(true)
		return l, false
	}
	l = &link{owner: owner, ready: make(chan struct{})}
	if !m.spawnLocked(func() { m.runLink(l) }) {
		l.err = net.ErrClosed
		close(l.ready)
		return l, true
	}
	m.links[owner] = l
	return l, true
}

func (m *Local) superseded(l *link) bool {
	if !l.connected() {
		return false
	}
	s, remote := l.conn.(streamConn)
	return remote && m.parts.Links.Superseded(s.Conn())
}

// retire keeps new connections off l. Those that it carries go on.
func (m *Local) retire(l *link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.links[l.owner] == l {
		delete(m.links, l.owner)
	}
}

// runLink connects l, and keeps it until it fails or falls idle, or its owner dies.
func (m *Local) runLink(l *link) {
	defer m.retire(l)
	conn, err := m.connect(l.owner)
	if err != nil {
		m.retire(l)
		l.err = err
		close(l.ready)
		return
	}
	l.conn, l.session = conn, newSession(countedConn{conn, &l.reads}, true, 0, &m.budget)
	defer l.session.Close()
	close(l.ready)

	liveness, stop := m.ledger.Watch(protocol.EgressBucket)
	defer stop()
	idle := time.NewTicker(linkIdle)
	defer idle.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-l.session.CloseChan():
			return
		case <-liveness:
			if !m.isLive(l.owner) {
				return
			}
		case <-idle.C:
			if !l.used.Swap(false) && l.session.NumStreams() == 0 {
				return
			}
		}
	}
}

// connect opens the transport of a link. A node reaches its own offers through a pipe.
func (m *Local) connect(owner peer.ID) (net.Conn, error) {
	if owner == m.node.ID() {
		near, far := net.Pipe()
		if !m.spawn(func() { m.serveLink(owner, far) }) {
			return nil, net.ErrClosed
		}
		return near, nil
	}
	if m.parts.Wire.Carries(owner) {
		return m.connectRaw(owner)
	}
	ctx, cancel := context.WithTimeout(m.ctx, linkTimeout)
	defer cancel()
	s, err := m.node.OpenStream(ctx, owner, protocol.StreamsID)
	if err != nil {
		return nil, err
	}
	return streamConn{s}, nil
}

// open asks the owner for a connection. An error that is no *Refusal means that the link is of no more use.
func (l *link) open(ctx context.Context, request protocol.Open) (*Conn, error) {
	patience := time.NewTimer(dialPatience)
	defer patience.Stop()
	select {
	case <-l.ready:
	case <-patience.C:
		return nil, errSilent
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l.err != nil {
		return nil, l.err
	}

	ctx, cancel := l.whileHeard(ctx)
	defer cancel()
	c, err := l.session.open(ctx)
	if err != nil {
		return nil, err
	}
	err = c.Await(ctx, func() error {
		// A refusal can arrive, and end the stream, before the request is written.
		_ = protocol.WriteFrame(c, request)
		return ReadVerdict(c)
	})
	if err != nil {
		c.Abort()
		return nil, err
	}
	return c, nil
}

// connected reports whether the link ever had a session.
func (l *link) connected() bool { return wake.Closed(l.ready) && l.err == nil }

// whileHeard returns a context that ends when the link has been silent for maxSilence. A busy link is slow to answer
// but not silent, and gets handshakeTimeout.
func (l *link) whileHeard(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	deadline := time.Now().Add(handshakeTimeout)
	stop := wake.Go(ctx, func(ctx context.Context) {
		for before := l.reads.Load(); wake.Sleep(ctx, maxSilence); before = l.reads.Load() {
			if l.reads.Load() == before || time.Now().After(deadline) {
				cancel(errSilent)
			}
		}
	})
	return ctx, func() { cancel(nil); stop() }
}

// countedConn counts the reads that deliver something.
type countedConn struct {
	net.Conn
	reads *atomic.Uint64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.reads.Add(1)
	}
	return n, err
}

// streamConn makes a libp2p stream a net.Conn whose Close interrupts reads and writes, as yamux needs.
type streamConn struct{ network.Stream }

func (s streamConn) Close() error         { return s.Reset() }
func (s streamConn) LocalAddr() net.Addr  { return peerAddr(s.Conn().LocalPeer()) }
func (s streamConn) RemoteAddr() net.Addr { return peerAddr(s.Conn().RemotePeer()) }

type peerAddr peer.ID

func (peerAddr) Network() string  { return "edgevpn" }
func (a peerAddr) String() string { return peer.ID(a).String() }
