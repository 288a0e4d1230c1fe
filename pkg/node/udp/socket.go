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
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/poller"
)

const (
	// MaxTrainBytes is the kernel's limit on one Train.
	MaxTrainBytes = 65535 - 40 - 8
	// MaxTrainLength is its limit on the datagrams in one.
	MaxTrainLength = 64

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
	// Marked keeps the socket's packets out of the tunnel.
	Marked bool
	// Logger may be nil.
	Logger *zap.Logger
}

// Train is a run of datagrams to or from one endpoint, laid end to end. Each
// is Stride bytes long, except that the last may be shorter.
type Train struct {
	Endpoint netip.AddrPort
	// Local is where the train arrived, or where it is to leave.
	Local  Local
	Data   []byte
	Stride int
}

// with returns a train of other datagrams between the same ends.
func (t *Train) with(data []byte, stride int) Train { return Train{t.Endpoint, t.Local, data, stride} }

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
func Append(trains []Train, from Local, to netip.AddrPort, datagram []byte) []Train {
	if len(trains) > 0 {
		t := &trains[len(trains)-1]
		n := len(t.Data)
		if size := n + len(datagram); size <= min(cap(t.Data), MaxTrainBytes, MaxTrainLength*t.Stride) &&
			&t.Data[:size][n] == &datagram[0] && t.Endpoint == to && t.Local == from && len(datagram) <= t.Stride && n%t.Stride == 0 {
			t.Data = t.Data[:size]
			return trains
		}
	}
	return append(trains, Train{to, from, datagram, len(datagram)})
}

// KeepTogether has Append start another train, unless the last has room for so many more bytes.
func KeepTogether(trains []Train, bytes int) {
	if last := len(trains) - 1; last >= 0 && len(trains[last].Data)+bytes > MaxTrainBytes {
		trains[last].Data = slices.Clip(trains[last].Data)
	}
}

// Socket is the shared port, on every address that it is bound to.
type Socket struct {
	log      *zap.Logger
	port     int
	offload  bool
	marked   bool
	answers  answers
	poller   *poller.Poller
	spare    batches
	bindings []*binding
	kept     kept
	readers  sync.WaitGroup

	segmenting  atomic.Bool // cleared for good when the kernel refuses a train
	quicDropped atomic.Uint64
}

// binding is the port on one address, and the consumers of what it receives.
type binding struct {
	conn    conn // by which datagrams leave
	addr    netip.Addr
	port    uint16                   // 0 unless it is a spare socket's
	quic    atomic.Pointer[quicConn] // nil while libp2p is not listening
	readers []*reader                // conn's is the first
}

// Listen binds the port and starts reading it. If the port is taken, the error
// matches syscall.EADDRINUSE.
func Listen(c Config) (*Socket, error) {
	s := &Socket{log: c.Logger, offload: c.Offload && canOffload, marked: c.Marked}
	if s.log == nil {
		s.log = zap.NewNop()
	}
	err := s.bindAll(c)
	for try := 1; c.Port == 0 && platform.Errno(err) == syscall.EADDRINUSE && try < pickAttempts; try++ {
		err = s.bindAll(c)
	}
	if platform.Errno(err) == syscall.EADDRINUSE {
		return nil, fmt.Errorf("UDP port %d: %w; stop the program that holds it, or choose another with --port", s.port, syscall.EADDRINUSE)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on UDP port %d: %w; choose another with --port", s.port, err)
	}
	if s.poller, err = poller.New(); err != nil {
		return nil, errors.Join(fmt.Errorf("set up UDP port %d: %w", s.port, err), s.unbind())
	}
	s.segmenting.Store(s.offload)
	for _, b := range s.bindings {
		err := s.tune(b.conn, b.addr.Is4())
		if err == nil && c.Marked {
			err = platform.HostSockets().Apply(b.conn, platform.SocketOptions{Marked: true})
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("set up UDP port %d: %w", s.port, err), s.Close())
		}
		s.spread(b)
		for _, r := range b.readers {
			s.readers.Go(func() { s.read(b, r) })
		}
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
		hostLacksIPv6 := addr == netip.IPv6Unspecified() && platform.Errno(err) == syscall.EAFNOSUPPORT
		if err != nil && !hostLacksIPv6 {
			return errors.Join(err, s.unbind())
		}
	}
	return nil
}

func networkOf(addr netip.Addr) string {
	if addr.Is4() {
		return "udp4"
	}
	return "udp6"
}

func (s *Socket) bind(addr netip.Addr) error {
	bound, err := net.ListenUDP(networkOf(addr), &net.UDPAddr{IP: addr.AsSlice(), Port: s.port, Zone: addr.Zone()})
	if err != nil {
		return err
	}
	s.port = int(netip.MustParseAddrPort(bound.LocalAddr().String()).Port())
	c, err := adopt(bound)
	if err != nil {
		return err
	}
	s.bindings = append(s.bindings, &binding{conn: c, addr: addr, readers: []*reader{{conn: c}}})
	return nil
}

// Port is the bound port.
func (s *Socket) Port() int { return s.port }

// Poller is what reads the port. Descriptors whose packets cause datagrams, or follow from them, do well to join it.
func (s *Socket) Poller() *poller.Poller { return s.poller }

// Counters reports what the port itself dropped, and how its input is spread over each address's sockets.
func (s *Socket) Counters() map[string]uint64 {
	counters := map[string]uint64{"udp_drop_quic_backlog": s.quicDropped.Load()}
	for _, b := range s.bindings {
		for i, r := range b.readers {
			counters[fmt.Sprintf("udp_socket_%d_received_bytes", i)] += r.bytes.Load()
		}
	}
	return counters
}

// Close releases the port and waits for its readers. It may be called again.
func (s *Socket) Close() error {
	s.serveKept(nil)
	err := s.unbind()
	s.readers.Wait()
	return errors.Join(err, s.poller.Close())
}

func (s *Socket) unbind() (errs error) {
	for _, b := range s.bindings {
		if q := b.quic.Load(); q != nil {
			errs = errors.Join(errs, q.Close())
		}
		for _, r := range b.readers {
			if err := r.conn.Close(); !errors.Is(err, net.ErrClosed) {
				errs = errors.Join(errs, err)
			}
		}
	}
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
