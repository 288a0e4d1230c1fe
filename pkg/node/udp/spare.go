package udp

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/net/ipv4"

	"github.com/mudler/edgevpn/internal/platform"
)

const (
	// MaxKept is how many spare sockets may carry paths at a time.
	MaxKept = 256
	// usualHops is the hop limit that systems start a packet with.
	usualHops = 64
)

// Spare is an IPv4 socket on a port of its own, which gives a NAT one more mapping towards one endpoint.
type Spare struct {
	conn *net.UDPConn
	to   netip.AddrPort
}

// kept holds the spare sockets that have become paths.
type kept struct {
	mu          sync.RWMutex
	byPort      map[uint16]*binding
	newReceiver func() Receiver // nil while no tunnel runs
}

// OpenSpare returns a socket that leaves the host as the shared port would.
func (s *Socket) OpenSpare(to netip.AddrPort) (*Spare, error) {
	b := s.bindingFor(to.Addr())
	if b == nil || !b.addr.Is4() {
		return nil, fmt.Errorf("the node listens on no IPv4 address that leads to %v", to.Addr())
	}
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: b.addr.AsSlice()})
	if err != nil {
		return nil, err
	}
	if s.marked {
		raw, err := conn.SyscallConn()
		if err == nil {
			err = platform.HostSockets().Apply(raw, platform.SocketOptions{Marked: true})
		}
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return &Spare{conn, to}, nil
}

// Port is the bound port.
func (p *Spare) Port() uint16 { return netip.MustParseAddrPort(p.conn.LocalAddr().String()).Port() }

// Send writes a datagram that routers discard after so many hops, or with 0 one that goes all the way.
func (p *Spare) Send(datagram []byte, hops uint8) error {
	if err := p.setHops(hops); err != nil {
		return err
	}
	_, err := p.conn.WriteToUDPAddrPort(datagram, p.to)
	return err
}

func (p *Spare) setHops(hops uint8) error {
	if hops == 0 {
		hops = usualHops
	}
	return ipv4.NewConn(p.conn).SetTTL(int(hops))
}

// Receive waits for a datagram from the endpoint, and returns as much of it as fits b.
func (p *Spare) Receive(b []byte) ([]byte, error) {
	for {
		n, from, err := p.conn.ReadFromUDPAddrPort(b)
		if err != nil || from == p.to {
			return b[:max(n, 0)], err
		}
	}
}

// Close ends Receive too.
func (p *Spare) Close() error { return p.conn.Close() }

// Keep takes a spare socket over, even if it fails. Until Release, the socket's datagrams go to
// the Receivers, and trains leave by it, with the Local that is returned.
func (s *Socket) Keep(p *Spare) (Local, error) {
	port := p.Port()
	if err := p.setHops(0); err != nil {
		return Local{}, errors.Join(err, p.Close())
	}
	c, err := adopt(p.conn)
	if err != nil {
		return Local{}, err
	}
	k := &s.kept
	k.mu.Lock()
	defer k.mu.Unlock()
	if err = s.tune(c, true); err == nil && (k.newReceiver == nil || len(k.byPort) == MaxKept) {
		err = fmt.Errorf("the tunnel has stopped, or %d paths have sockets of their own", MaxKept)
	}
	if err != nil {
		return Local{}, errors.Join(err, c.Close())
	}
	r := &reader{conn: c, receiver: k.newReceiver()}
	b := &binding{conn: c, addr: netip.IPv4Unspecified(), port: port, readers: []*reader{r}}
	if k.byPort == nil {
		k.byPort = map[uint16]*binding{}
	}
	k.byPort[port] = b
	s.readers.Go(func() { s.read(b, r) })
	return Local{Port: port}, nil
}

// CanKeep reports whether there is room for one more.
func (s *Socket) CanKeep() bool {
	s.kept.mu.RLock()
	defer s.kept.mu.RUnlock()
	return len(s.kept.byPort) < MaxKept
}

// Release closes a socket that was kept. It must not be called from a Receiver.
func (s *Socket) Release(local Local) {
	s.kept.mu.Lock()
	b := s.kept.byPort[local.Port]
	delete(s.kept.byPort, local.Port)
	s.kept.mu.Unlock()
	if b != nil {
		b.readers[0].set(nil)
		_ = b.conn.Close() // nothing waits to be written
	}
}

// serveKept names the maker of Receivers for the sockets to come, and releases those that there are.
func (s *Socket) serveKept(newReceiver func() Receiver) {
	s.kept.mu.Lock()
	s.kept.newReceiver = newReceiver
	ports := slices.Collect(maps.Keys(s.kept.byPort))
	s.kept.mu.Unlock()
	for _, port := range ports {
		s.Release(Local{Port: port})
	}
}

// bindingOf returns the socket by which a train leaves, or nil.
func (s *Socket) bindingOf(t *Train) *binding {
	if t.Local.Port == 0 {
		return s.bindingFor(t.Endpoint.Addr())
	}
	s.kept.mu.RLock()
	defer s.kept.mu.RUnlock()
	return s.kept.byPort[t.Local.Port]
}
