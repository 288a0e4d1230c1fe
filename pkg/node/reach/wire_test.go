package reach

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"
)

// packetHeaders is what Ethernet, IPv4 and UDP add to a datagram.
const packetHeaders = 14 + 20 + 8

// wire is an internet in memory, which can run on a fake clock.
type wire struct {
	mu      sync.Mutex
	sockets map[netip.AddrPort]*wireSocket
	bytes   map[[2]netip.AddrPort]int // by sender and receiver
}

type datagram struct {
	from    netip.AddrPort
	payload []byte
}

// wireSocket is a UDP socket on a wire.
type wireSocket struct {
	wire    *wire
	outside netip.AddrPort
	// invited holds those whom a NAT lets in, and is nil without one. The wire's lock guards it.
	invited   map[netip.AddrPort]bool
	inbox     chan datagram
	interrupt chan struct{}
	closed    chan struct{}
	close     func()
}

func newWire() *wire {
	return &wire{sockets: map[netip.AddrPort]*wireSocket{}, bytes: map[[2]netip.AddrPort]int{}}
}

// open returns a socket at an address of its own.
func (w *wire) open(behindNAT, onLAN bool) *wireSocket {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, first := len(w.sockets), byte(198)
	if onLAN {
		first = 10
	}
	s := &wireSocket{
		wire: w, outside: netip.AddrPortFrom(netip.AddrFrom4([4]byte{first, 18, byte(n / 250), byte(n%250 + 1)}), 4001),
		inbox: make(chan datagram, 1024), interrupt: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	s.close = sync.OnceFunc(func() { close(s.closed) })
	if behindNAT {
		s.invited = map[netip.AddrPort]bool{}
	}
	w.sockets[s.outside] = s
	return s
}

// between returns the bytes that one socket has exchanged with some others.
func (w *wire) between(one *wireSocket, others []*wireSocket) (total int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, other := range others {
		total += w.bytes[[2]netip.AddrPort{one.outside, other.outside}] + w.bytes[[2]netip.AddrPort{other.outside, one.outside}]
	}
	return total
}

func (s *wireSocket) WriteTo(payload []byte, addr net.Addr) (int, error) {
	to, err := netip.ParseAddrPort(addr.String())
	if err != nil {
		return 0, err
	}
	s.wire.mu.Lock()
	defer s.wire.mu.Unlock()
	if s.invited != nil {
		s.invited[to] = true
	}
	s.wire.bytes[[2]netip.AddrPort{s.outside, to}] += len(payload) + packetHeaders
	if other := s.wire.sockets[to]; other != nil && s.wire.sockets[s.outside] == s && (other.invited == nil || other.invited[s.outside]) {
		select {
		case other.inbox <- datagram{s.outside, slices.Clone(payload)}:
		default:
		}
	}
	return len(payload), nil
}

// unplug drops all that the socket sends and is sent from now on.
func (s *wireSocket) unplug() {
	s.wire.mu.Lock()
	defer s.wire.mu.Unlock()
	s.wire.sockets[s.outside] = nil
}

// plug undoes unplug.
func (s *wireSocket) plug() {
	s.wire.mu.Lock()
	defer s.wire.mu.Unlock()
	s.wire.sockets[s.outside] = s
}

func (s *wireSocket) ReadFrom(buffer []byte) (int, net.Addr, error) {
	select {
	case d := <-s.inbox:
		return copy(buffer, d.payload), net.UDPAddrFromAddrPort(d.from), nil
	case <-s.interrupt:
		return 0, nil, os.ErrDeadlineExceeded
	case <-s.closed:
		return 0, nil, net.ErrClosed
	}
}

// SetReadDeadline ends one read at once, which is all that QUIC uses it for.
func (s *wireSocket) SetReadDeadline(at time.Time) error {
	if !at.IsZero() {
		select {
		case s.interrupt <- struct{}{}:
		default:
		}
	}
	return nil
}

func (s *wireSocket) Close() error                   { s.close(); return nil }
func (s *wireSocket) LocalAddr() net.Addr            { return net.UDPAddrFromAddrPort(s.outside) }
func (s *wireSocket) SetDeadline(at time.Time) error { return s.SetReadDeadline(at) }
func (*wireSocket) SetWriteDeadline(time.Time) error { return nil }
func (*wireSocket) SetReadBuffer(int) error          { return nil }
func (*wireSocket) SetWriteBuffer(int) error         { return nil }
