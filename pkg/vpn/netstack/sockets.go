package netstack

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	backlog = 1024
	// keepAliveIdle is how long a connection is silent before the stack checks that its other end is there.
	keepAliveIdle = time.Minute
)

// Conn is a TCP connection.
type Conn struct {
	*gonet.TCPConn
	stack    *Stack
	endpoint tcpip.Endpoint
	peer     tcpip.Address

	carried      atomic.Int64 // bytes, since the last try for wide buffers
	used         atomic.Int64 // when it last read or wrote, in Unix nanoseconds
	wide, closed atomic.Bool
}

func (s *Stack) newConn(events *waiter.Queue, endpoint tcpip.Endpoint) *Conn {
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(keepAliveIdle))) // TCP takes any value
	endpoint.SocketOptions().SetKeepAlive(true)
	remote, _ := endpoint.GetRemoteAddress() // one that has ended already waits for nobody
	c := &Conn{TCPConn: gonet.NewTCPConn(events, endpoint), stack: s, endpoint: endpoint, peer: remote.Addr}
	// Not before the handshake, which would then agree on a window scale too small for wide buffers.
	c.setBuffers(endpoint.SocketOptions().GetReceiveBufferSize(), narrowBuffer)
	return c
}

// Close returns at once. The stack goes on sending what has been written.
func (c *Conn) Close() error {
	err := c.TCPConn.Close()
	if !c.closed.Swap(true) {
		c.stack.orphans.add(orphan{c.endpoint, c.peer})
	}
	return err
}

// Abort resets the connection.
func (c *Conn) Abort() {
	c.endpoint.Abort()
	_ = c.Close()
}

// DialTCP connects to an address.
func (s *Stack) DialTCP(ctx context.Context, to netip.AddrPort) (*Conn, error) {
	full, family := locate(to)
	events := new(waiter.Queue)
	entry, settled := waiter.NewChannelEntry(waiter.WritableEvents)
	events.EventRegister(&entry)
	defer events.EventUnregister(&entry)

	endpoint, refusal := s.stack.NewEndpoint(tcp.ProtocolNumber, family, events)
	if refusal != nil {
		return nil, convert(refusal)
	}
	refusal = endpoint.Connect(full)
	err := convert(refusal)
	if _, started := refusal.(*tcpip.ErrConnectStarted); started {
		select {
		case <-settled:
			err = convert(endpoint.LastError())
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		endpoint.Close()
		return nil, err
	}
	return s.newConn(events, endpoint), nil
}

// Listener accepts TCP connections, each of which is a *Conn.
type Listener struct {
	stack    *Stack
	endpoint tcpip.Endpoint
	events   waiter.Queue
	address  *net.TCPAddr
	closed   chan struct{}
	once     sync.Once
}

// ListenTCP listens on one of the stack's addresses, or with the zero Addr on all, present and future.
func (s *Stack) ListenTCP(at netip.AddrPort) (*Listener, error) {
	full, family := locate(at)
	l := &Listener{stack: s, closed: make(chan struct{})}
	var refusal tcpip.Error
	if l.endpoint, refusal = s.stack.NewEndpoint(tcp.ProtocolNumber, family, &l.events); refusal != nil {
		return nil, convert(refusal)
	}
	l.endpoint.SocketOptions().SetReuseAddress(true)
	if refusal = l.endpoint.Bind(full); refusal == nil {
		refusal = l.endpoint.Listen(backlog)
	}
	if refusal == nil {
		full, refusal = l.endpoint.GetLocalAddress()
	}
	if refusal != nil {
		return nil, errors.Join(convert(refusal), l.Close())
	}
	l.address = &net.TCPAddr{IP: at.Addr().AsSlice(), Port: int(full.Port)}
	return l, nil
}

// Accept waits for a connection. Its error is net.ErrClosed once the listener or the stack is closed.
func (l *Listener) Accept() (net.Conn, error) {
	entry, arrived := waiter.NewChannelEntry(waiter.ReadableEvents | waiter.EventHUp)
	l.events.EventRegister(&entry)
	defer l.events.EventUnregister(&entry)
	for {
		endpoint, events, refusal := l.endpoint.Accept(nil)
		if refusal == nil {
			return l.stack.newConn(events, endpoint), nil
		} else if _, waiting := refusal.(*tcpip.ErrWouldBlock); !waiting {
			return nil, net.ErrClosed
		}
		select {
		case <-arrived:
		case <-l.closed:
			return nil, net.ErrClosed
		}
	}
}

// Addr returns where the listener listens.
func (l *Listener) Addr() net.Addr { return l.address }

// Close stops listening.
func (l *Listener) Close() error {
	l.once.Do(func() {
		close(l.closed)
		l.endpoint.Close()
	})
	return nil
}

// DialUDP returns a socket that is connected to an address.
func (s *Stack) DialUDP(to netip.AddrPort) (net.Conn, error) {
	full, family := locate(to)
	conn, err := gonet.DialUDP(s.stack, nil, &full, family)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// ListenUDP is ListenTCP for datagrams.
func (s *Stack) ListenUDP(at netip.AddrPort) (net.PacketConn, error) {
	full, family := locate(at)
	conn, err := gonet.DialUDP(s.stack, &full, nil, family)
	if err != nil {
		return nil, err
	}
	return conn, nil
}
