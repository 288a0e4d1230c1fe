package udp

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/ipv4"
)

const (
	// quicBacklog is how many packets may wait for QUIC; more are dropped.
	quicBacklog   = 2048
	maxQUICPacket = 1500
)

// ListenQUIC returns QUIC's share of the port on a bound address. Closing it leaves the port open.
func (s *Socket) ListenQUIC(addr netip.Addr) (net.PacketConn, error) {
	for _, b := range s.bindings {
		if b.addr != addr {
			continue
		}
		q := newQUICConn(s, b)
		b.quic.Store(q)
		if canOffload {
			return controlledQUICConn{q}, nil
		}
		return q, nil
	}
	return nil, fmt.Errorf("the UDP port is not bound to %s", addr)
}

type quicPacket struct {
	from             netip.AddrPort
	size, controlLen int
	data             [maxQUICPacket]byte
	control          [controlSpace]byte
}

// quicConn reads what the socket's reader sorts out for QUIC, and writes to
// the socket directly.
type quicConn struct {
	socket  *Socket
	binding *binding
	local   *net.UDPAddr
	packets chan *quicPacket
	spare   sync.Pool
	closed  chan struct{}
	once    sync.Once

	mu       sync.Mutex
	deadline time.Time
	moved    chan struct{} // closed and replaced when deadline changes
}

func newQUICConn(s *Socket, b *binding) *quicConn {
	return &quicConn{
		socket:  s,
		binding: b,
		local:   net.UDPAddrFromAddrPort(netip.AddrPortFrom(b.addr, uint16(s.port))),
		packets: make(chan *quicPacket, quicBacklog),
		spare:   sync.Pool{New: func() any { return new(quicPacket) }},
		closed:  make(chan struct{}),
		moved:   make(chan struct{}),
	}
}

// deliver queues a copy of the packet, and reports whether there was room.
func (q *quicConn) deliver(data, control []byte, from netip.AddrPort) bool {
	p, _ := q.spare.Get().(*quicPacket)
	p.from, p.size, p.controlLen = from, copy(p.data[:], data), copy(p.control[:], control)
	select {
	case q.packets <- p:
		return true
	default:
		q.spare.Put(p)
		return false
	}
}

func (q *quicConn) next() (*quicPacket, error) {
	for {
		q.mu.Lock()
		deadline, moved := q.deadline, q.moved
		q.mu.Unlock()
		var expired <-chan time.Time
		if !deadline.IsZero() {
			expired = time.After(time.Until(deadline))
		}
		select {
		case p := <-q.packets:
			return p, nil
		case <-q.closed:
			return nil, net.ErrClosed
		case <-expired:
			return nil, os.ErrDeadlineExceeded
		case <-moved:
		}
	}
}

func (q *quicConn) read(b, control []byte) (n, controlLen int, from *net.UDPAddr, err error) {
	p, err := q.next()
	if err != nil {
		return 0, 0, nil, err
	}
	defer q.spare.Put(p)
	return copy(b, p.data[:p.size]), copy(control, p.control[:p.controlLen]), net.UDPAddrFromAddrPort(p.from), nil
}

func (q *quicConn) ReadFrom(b []byte) (int, net.Addr, error) {
	n, _, from, err := q.read(b, nil)
	if err != nil {
		return 0, nil, err
	}
	return n, from, nil
}

func (q *quicConn) WriteTo(b []byte, to net.Addr) (int, error) {
	addr, ok := to.(*net.UDPAddr)
	if !ok {
		return 0, syscall.EINVAL
	}
	if err := q.socket.writeQUIC(q.binding, b, nil, addr); err != nil {
		return 0, err
	}
	return len(b), nil
}

func (q *quicConn) LocalAddr() net.Addr { return q.local }

func (q *quicConn) SetDeadline(t time.Time) error { return q.SetReadDeadline(t) }

func (q *quicConn) SetReadDeadline(t time.Time) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	close(q.moved)
	q.deadline, q.moved = t, make(chan struct{})
	return nil
}

// SetWriteDeadline does nothing, since a deadline would hit the tunnel too.
func (*quicConn) SetWriteDeadline(time.Time) error { return nil }

// SetReadBuffer does nothing: Listen has sized the buffers.
func (*quicConn) SetReadBuffer(int) error { return nil }

// SetWriteBuffer does nothing: Listen has sized the buffers.
func (*quicConn) SetWriteBuffer(int) error { return nil }

func (q *quicConn) Close() error {
	q.once.Do(func() {
		q.binding.quic.CompareAndSwap(q, nil)
		close(q.closed)
	})
	return nil
}

// controlledQUICConn adds the methods from which quic-go concludes that it may use
// control messages: to answer from the address that was asked, send trains and read ECN marks.
type controlledQUICConn struct{ *quicConn }

func (q controlledQUICConn) SyscallConn() (syscall.RawConn, error) { return q.binding.conn, nil }

func (q controlledQUICConn) WriteMsgUDP(b, control []byte, to *net.UDPAddr) (n, controlLen int, err error) {
	if err := q.socket.writeQUIC(q.binding, b, control, to); err != nil {
		return 0, 0, err
	}
	return len(b), len(control), nil
}

func (q controlledQUICConn) ReadMsgUDP(b, control []byte) (n, controlLen, flags int, from *net.UDPAddr, err error) {
	n, controlLen, from, err = q.read(b, control)
	return n, controlLen, 0, from, err
}

// ReadBatch keeps quic-go from reading the descriptor itself.
func (q controlledQUICConn) ReadBatch(messages []ipv4.Message, _ int) (int, error) {
	for i := range messages {
		if i > 0 && len(q.packets) == 0 {
			return i, nil
		}
		m := &messages[i]
		var err error
		if m.N, m.NN, m.Addr, err = q.read(m.Buffers[0], m.OOB); err != nil {
			return i, err
		}
	}
	return len(messages), nil
}
