package transport

import (
	"context"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	manet "github.com/multiformats/go-multiaddr/net"
)

// rateInterval is how often a busy socket's limit follows its rate.
const rateInterval = 20 * time.Millisecond

// shortQueues is an upgrader whose TCP sockets hold little that they have not sent. Left alone, one takes
// megabytes, which on a slow link is seconds in which nothing can overtake and no sender learns to slow down.
type shortQueues struct{ transport.Upgrader }

func (u shortQueues) Upgrade(ctx context.Context, t transport.Transport, conn manet.Conn, direction network.Direction,
	p peer.ID, scope network.ConnManagementScope,
) (transport.CapableConn, error) {
	if socket := socketOf(conn); socket != nil {
		conn = &dialledTCP{conn, unsentLimit{socket: socket}}
	}
	return u.Upgrader.Upgrade(ctx, t, conn, direction, p, scope)
}

// GateMaListener meets accepted connections before a WebSocket hides their sockets.
func (u shortQueues) GateMaListener(l manet.Listener) transport.GatedMaListener {
	return u.Upgrader.GateMaListener(shortQueueListener{l})
}

// socketOf looks beneath WebSocket and TLS. It returns nil for a circuit.
func socketOf(conn net.Conn) syscall.RawConn {
	switch c := conn.(type) {
	case syscall.Conn:
		if socket, err := c.SyscallConn(); err == nil {
			return socket
		}
	case interface{ NetConn() net.Conn }:
		return socketOf(c.NetConn())
	}
	return nil
}

type shortQueueListener struct{ manet.Listener }

func (l shortQueueListener) Accept() (manet.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(tcpConn); ok && err == nil {
		if socket := socketOf(tcp); socket != nil {
			return &acceptedTCP{tcp, unsentLimit{socket: socket}}, nil
		}
	}
	return conn, err
}

// tcpConn is what libp2p's shared port requires of a connection.
type tcpConn interface {
	manet.Conn
	syscall.Conn
	io.ReaderFrom
	io.WriterTo
	CloseRead() error
	CloseWrite() error
	SetLinger(seconds int) error
	SetKeepAlive(on bool) error
	SetKeepAlivePeriod(d time.Duration) error
	SetNoDelay(on bool) error
	MultipathTCP() (bool, error)
}

type acceptedTCP struct {
	tcpConn
	limit unsentLimit
}

func (c *acceptedTCP) Write(p []byte) (int, error) { return c.limit.write(c.tcpConn, p) }

type dialledTCP struct {
	manet.Conn
	limit unsentLimit
}

func (c *dialledTCP) Write(p []byte) (int, error) { return c.limit.write(c.Conn, p) }

// unsentLimit follows the rate of a socket. Its fields are guarded by the socket's lock on writing.
type unsentLimit struct {
	socket syscall.RawConn
	setAt  time.Time
	rate   rateCap
	capped bool
}

func (l *unsentLimit) write(w io.Writer, p []byte) (int, error) {
	_ = l.socket.Write(func(fd uintptr) bool { // the write itself fails in the same way
		if now := time.Now(); now.Sub(l.setAt) >= rateInterval {
			l.setAt = now
			l.tune(fd, now)
		}
		return wantsMore(fd)
	})
	return w.Write(p)
}
