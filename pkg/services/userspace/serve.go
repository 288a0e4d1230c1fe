package userspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/limit"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/egress"
	"github.com/mudler/edgevpn/pkg/services/overlay"
)

const (
	// udpIdle is how long a UDP client keeps its socket without a datagram either way.
	udpIdle     = 2 * time.Minute
	maxDatagram = 1<<16 - 1
)

// Forward passes a port of the node's overlay addresses on to one on loopback.
type Forward struct {
	Port, Local uint16
	UDP         bool
}

// Gateway says how other programs on the host meet the overlay.
type Gateway struct {
	// Proxy, if valid, is where SOCKS5 and HTTP clients are served.
	Proxy netip.AddrPort
	// Password is needed beyond loopback, since the proxy's clients act as this member.
	Password egress.Password
	Forwards []Forward
}

// Check refuses a gateway that other hosts could use unasked, or that leads a port to two places.
func (g Gateway) Check() error {
	if g.Proxy.IsValid() && !g.Proxy.Addr().IsLoopback() && g.Password == "" {
		return fmt.Errorf("whoever reaches the proxy on %v would act as this member: "+
			"listen on 127.0.0.1, or set --userspace-proxy-password (EDGEVPNUSERSPACEPROXYPASSWORD)", g.Proxy)
	}
	for _, f := range g.Forwards {
		if i := slices.IndexFunc(g.Forwards, func(other Forward) bool { return other.Port == f.Port && other.UDP == f.UDP }); g.Forwards[i] != f {
			return fmt.Errorf("--userspace-forward leads port %d to both %d and %d: keep one", f.Port, g.Forwards[i].Local, f.Local)
		}
	}
	return g.Password.Check("--userspace-proxy-password")
}

// Server is a running Gateway.
type Server struct {
	network *overlay.Network
	log     *zap.Logger
	stop    context.CancelFunc
	tasks   sync.WaitGroup
	// seldom keeps a member from filling the log.
	seldom rate.Sometimes
}

// Serve runs a gateway to a network in userspace, until Close.
func Serve(w *overlay.Network, g Gateway, log *zap.Logger) (*Server, error) {
	if err := g.Check(); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{network: w, log: log, stop: stop, seldom: rate.Sometimes{Interval: time.Minute}}
	for _, f := range g.Forwards {
		forward := s.forwardTCP
		if f.UDP {
			forward = s.forwardUDP
		}
		if err := forward(ctx, f); err != nil {
			return nil, errors.Join(fmt.Errorf("forward port %d: %w", f.Port, err), s.Close())
		}
	}
	if g.Proxy.IsValid() {
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(g.Proxy))
		if err != nil {
			return nil, errors.Join(fmt.Errorf("cannot serve the proxy (%w): name another address with --userspace-proxy", err), s.Close())
		}
		log.Info("the SOCKS5 and HTTP proxy is listening", zap.Stringer("address", l.Addr()))
		s.tasks.Go(func() {
			defer l.Close()
			egress.ProxyWithPassword(ctx, l, g.Password, s.dialForProxy, log)
		})
	}
	return s, nil
}

// Close stops listening and aborts the connections.
func (s *Server) Close() error {
	s.stop()
	s.tasks.Wait()
	return nil
}

func (s *Server) dialForProxy(ctx context.Context, target string) (services.Duplex, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*services.TargetTimeout)
	defer cancel()
	conn, err := s.network.DialContext(ctx, "tcp", target)
	if duplex, ok := conn.(services.Duplex); ok {
		return duplex, nil
	}
	return nil, services.DialRefusal(target, err)
}

// closeWith closes c when ctx ends, and has Close wait for that.
func (s *Server) closeWith(ctx context.Context, c io.Closer) {
	s.tasks.Go(func() {
		<-ctx.Done()
		_ = c.Close()
	})
}

func (f Forward) target() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), f.Local)
}

func (s *Server) forwardTCP(ctx context.Context, f Forward) error {
	l, err := s.network.Stack.ListenTCP(netip.AddrPortFrom(netip.Addr{}, f.Port))
	if err != nil {
		return err
	}
	s.closeWith(ctx, l)
	var room clientCount
	s.tasks.Go(func() {
		for {
			member, err := l.Accept()
			if err != nil {
				return
			}
			free := room.take(member.RemoteAddr())
			if free == nil {
				services.Abort(member)
				continue
			}
			s.tasks.Go(func() {
				defer free()
				s.pass(ctx, member, f)
			})
		}
	})
	return nil
}

func (s *Server) pass(ctx context.Context, member net.Conn, f Forward) {
	dialer := net.Dialer{Timeout: services.TargetTimeout}
	local, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, f.target())
	if platform.Errno(err) == syscall.ECONNREFUSED { // a server on "localhost" may have only this address
		local, err = dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(netip.IPv6Loopback(), f.Local))
	}
	if duplex, ok := member.(services.Duplex); ok && err == nil {
		services.Splice(ctx, duplex, local)
		return
	}
	s.seldom.Do(func() { s.log.Warn("nothing answers on a forwarded port", zap.Stringer("target", f.target())) })
	services.Abort(member)
}

// forwardUDP gives each client a socket of its own, by which its answers find it.
func (s *Server) forwardUDP(ctx context.Context, f Forward) error {
	port, err := s.network.Stack.ListenUDP(netip.AddrPortFrom(netip.Addr{}, f.Port))
	if err != nil {
		return err
	}
	s.closeWith(ctx, port)
	var (
		room clientCount
		mu   sync.Mutex // guards clients
	)
	clients := map[string]*net.UDPConn{}
	socketOf := func(client net.Addr) *net.UDPConn {
		mu.Lock()
		defer mu.Unlock()
		if local, known := clients[client.String()]; known {
			return local
		}
		free := room.take(client)
		if free == nil {
			return nil
		}
		local, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(f.target()))
		if err != nil {
			free()
			return nil
		}
		clients[client.String()] = local
		s.tasks.Go(func() {
			defer free()
			passAnswers(ctx, local, port, client)
			mu.Lock()
			defer mu.Unlock()
			delete(clients, client.String())
		})
		return local
	}
	s.tasks.Go(func() {
		datagram := make([]byte, maxDatagram)
		for {
			n, client, err := port.ReadFrom(datagram)
			if err != nil {
				return
			}
			if local := socketOf(client); local != nil && local.SetReadDeadline(time.Now().Add(udpIdle)) == nil {
				_, _ = local.Write(datagram[:n]) // a datagram may be lost
			}
		}
	})
	return nil
}

// passAnswers runs until the client has gone idle, and closes its socket.
func passAnswers(ctx context.Context, local *net.UDPConn, port net.PacketConn, client net.Addr) {
	defer local.Close()
	defer context.AfterFunc(ctx, func() { _ = local.Close() })()
	datagram := make([]byte, maxDatagram)
	for local.SetReadDeadline(time.Now().Add(udpIdle)) == nil {
		n, err := local.Read(datagram)
		if err != nil {
			return
		}
		_, _ = port.WriteTo(datagram[:n], client)
	}
}

// How many connections, or UDP clients, one forwarded port serves at once. A
// member has two addresses, so it can take half.
const (
	MaxClients           = 2048
	MaxClientsPerAddress = MaxClients / 4
)

// clientCount counts the clients of one forwarded port.
type clientCount struct{ open limit.Counter[netip.Addr] }

// take counts a client in, and returns what counts it out again, or nil if there are too many.
func (c *clientCount) take(client net.Addr) (free func()) {
	from, ok := client.(interface{ AddrPort() netip.AddrPort })
	if !ok { // it has gone already
		return nil
	}
	addr := from.AddrPort().Addr()
	if !c.open.Acquire(addr, MaxClientsPerAddress, MaxClients) {
		return nil
	}
	return func() { c.open.Release(addr) }
}
