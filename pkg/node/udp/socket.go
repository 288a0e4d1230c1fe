// Package udp owns the UDP port that the tunnel shares with libp2p's QUIC, so
// that one firewall rule and one NAT mapping serve both.
//
// A datagram whose first byte is below 0x40 is the tunnel's; QUIC always sets
// one of the two top bits. The tunnel's datagrams move in trains (UDP GSO and
// GRO), many trains to a system call.
package udp

import (
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

const (
	// MaxTrainBytes and MaxTrainLength are the kernel's limits on one Train.
	MaxTrainBytes  = 65535 - 40 - 8
	MaxTrainLength = 64

	// socketBuffer holds a few milliseconds of traffic at 10 Gbit/s.
	socketBuffer = 8 << 20
	// pickAttempts bounds the search for a port that is free on every address.
	pickAttempts = 10
)

// Config says where to listen.
type Config struct {
	// Port is the port to bind; 0 picks a free one.
	Port int
	// Addresses are the local addresses to bind. None means all of IPv4 and,
	// where the host has it, IPv6.
	Addresses []netip.Addr
	// Offload turns on UDP segmentation and coalescing in the kernel.
	Offload bool
	// Logger may be nil.
	Logger *zap.Logger
}

// Train is a run of datagrams to or from one endpoint, laid end to end. Each
// is Stride bytes long, except that the last may be shorter.
type Train struct {
	Endpoint netip.AddrPort
	Data     []byte
	Stride   int
}

// Datagrams yields the train's datagrams in order.
func (t *Train) Datagrams() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := t.Data; len(rest) > 0; {
			n := min(t.Stride, len(rest))
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// Append adds a datagram to the last train if it can travel in it and follows
// it in memory, or else starts another. Nothing is copied.
func Append(trains []Train, to netip.AddrPort, datagram []byte) []Train {
	if len(trains) > 0 {
		t := &trains[len(trains)-1]
		n := len(t.Data)
		if size := n + len(datagram); size <= min(cap(t.Data), MaxTrainBytes, MaxTrainLength*t.Stride) &&
			&t.Data[:size][n] == &datagram[0] && t.Endpoint == to && len(datagram) <= t.Stride && n%t.Stride == 0 {
			t.Data = t.Data[:size]
			return trains
		}
	}
	return append(trains, Train{to, datagram, len(datagram)})
}

// Socket is the shared port, on every address that it is bound to.
type Socket struct {
	log      *zap.Logger
	port     int
	offload  bool
	bindings []*binding
	readers  sync.WaitGroup

	segmenting  atomic.Bool // cleared for good when the kernel refuses a train
	quicDropped atomic.Uint64
}

// binding is one kernel socket and the consumers of what it receives.
type binding struct {
	conn *net.UDPConn
	raw  syscall.RawConn
	addr netip.Addr
	quic atomic.Pointer[quicConn] // nil while libp2p is not listening

	mu       sync.Mutex // held while receiver runs
	receiver Receiver   // nil while no tunnel runs
}

// Listen binds the port and starts reading it. If the port is taken, the error
// matches syscall.EADDRINUSE.
func Listen(c Config) (*Socket, error) {
	s := &Socket{log: c.Logger, offload: c.Offload}
	if s.log == nil {
		s.log = zap.NewNop()
	}
	err := s.bindAll(c)
	for try := 1; c.Port == 0 && errors.Is(err, unix.EADDRINUSE) && try < pickAttempts; try++ {
		err = s.bindAll(c)
	}
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, fmt.Errorf("UDP port %d: %w; stop the program that holds it, or choose another with --port", s.port, unix.EADDRINUSE)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on UDP port %d: %w; choose another with --port", s.port, err)
	}
	s.segmenting.Store(c.Offload)
	for _, b := range s.bindings {
		if err := s.tune(b); err != nil {
			return nil, errors.Join(fmt.Errorf("set up UDP port %d: %w", s.port, err), s.Close())
		}
		s.readers.Go(func() { s.read(b) })
	}
	return s, nil
}

func (s *Socket) bindAll(c Config) error {
	s.port, s.bindings = c.Port, nil
	addrs := c.Addresses
	if len(addrs) == 0 {
		addrs = []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	}
	for _, addr := range addrs {
		err := s.bind(addr)
		hostLacksIPv6 := addr == netip.IPv6Unspecified() && errors.Is(err, unix.EAFNOSUPPORT)
		if err != nil && !hostLacksIPv6 {
			return errors.Join(err, s.Close())
		}
	}
	return nil
}

func (s *Socket) bind(addr netip.Addr) error {
	network := "udp6"
	if addr.Is4() {
		network = "udp4"
	}
	conn, err := net.ListenUDP(network, &net.UDPAddr{IP: addr.AsSlice(), Port: s.port, Zone: addr.Zone()})
	if err != nil {
		return err
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	s.port = int(netip.MustParseAddrPort(conn.LocalAddr().String()).Port())
	s.bindings = append(s.bindings, &binding{conn: conn, raw: raw, addr: addr})
	return nil
}

func (s *Socket) tune(b *binding) error {
	var err error
	controlErr := b.raw.Control(func(fd uintptr) {
		set := func(level, option, value int) error { return unix.SetsockoptInt(int(fd), level, option, value) }
		// The forced sizes need CAP_NET_ADMIN; the plain ones stop at the host's cap.
		if set(unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer) != nil || set(unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer) != nil {
			err = errors.Join(set(unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer), set(unix.SOL_SOCKET, unix.SO_SNDBUF, socketBuffer))
		}
		// Both users of the port measure the path's MTU, so the kernel must
		// neither fragment nor believe ICMP.
		if b.addr.Is4() {
			err = errors.Join(err, set(unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE))
		} else {
			err = errors.Join(err, set(unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE))
		}
		if s.offload {
			if err := set(unix.IPPROTO_UDP, unix.UDP_GRO, 1); err != nil {
				s.stopSegmenting(err)
			}
		}
	})
	return errors.Join(controlErr, err)
}

func (s *Socket) stopSegmenting(cause error) {
	if s.segmenting.Swap(false) {
		s.log.Warn("UDP offload is unavailable; sending datagrams one by one, which is slower", zap.Error(cause))
	}
}

// Port is the bound port.
func (s *Socket) Port() int { return s.port }

// Counters reports what the socket itself dropped.
func (s *Socket) Counters() map[string]uint64 {
	return map[string]uint64{"udp_drop_quic_backlog": s.quicDropped.Load()}
}

// Close releases the port and waits for its readers. It may be called again.
func (s *Socket) Close() error {
	var errs error
	for _, b := range s.bindings {
		if q := b.quic.Load(); q != nil {
			errs = errors.Join(errs, q.Close())
		}
		if err := b.conn.Close(); !errors.Is(err, net.ErrClosed) {
			errs = errors.Join(errs, err)
		}
	}
	s.readers.Wait()
	return errs
}

// bindingFor returns the socket that can reach addr, or nil.
func (s *Socket) bindingFor(addr netip.Addr) *binding {
	var found *binding
	for _, b := range s.bindings {
		if b.addr.Is4() == addr.Is4() && (found == nil || found.addr.IsLoopback() && !addr.IsLoopback()) {
			found = b
		}
	}
	return found
}
