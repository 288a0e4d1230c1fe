package files

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

// A lane is a TCP connection through the tunnel that carries one transfer. The kernel's TCP over the tunnel is far
// faster than a stream in libp2p's QUIC, and the bytes skip both daemons' control sockets. The stream that agreed on
// the lane stays open beside it, and the lane ends with it.
const (
	// minLane is the smallest transfer that repays the round trips of a lane.
	minLane = 4 << 20
	// laneTimeout is how long a firewall on the tunnel can delay a transfer before it takes the stream.
	laneTimeout = 3 * time.Second
)

var errNoLane = errors.New("the receiver did not connect through the tunnel")

// deliver sends body to the receiver at the other end of c.
func deliver(ctx context.Context, c *services.Conn, wantsLane bool, body io.Reader) error {
	if wantsLane {
		// Listening fails if this process is not in the network namespace of its daemon.
		if l, err := listenLane(c); err == nil {
			return deliverByLane(ctx, c, l, body)
		}
		if err := protocol.WriteFrame(c, protocol.FileLane{}); err != nil {
			return err
		}
	}
	_, err := io.CopyBuffer(c, body, make([]byte, chunkSize))
	return err
}

func listenLane(c *services.Conn) (*net.TCPListener, error) {
	if !c.Here.IsValid() {
		return nil, errNoLane // no address would mean every address
	}
	return net.ListenTCP("tcp6", net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.Here, 0)))
}

func deliverByLane(ctx context.Context, c *services.Conn, l *net.TCPListener, body io.Reader) error {
	ctx, release := whileOpen(ctx, c)
	defer release()
	defer l.Close()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()

	offer := protocol.FileLane{Port: addrPort(l.Addr()).Port(), Ticket: rand.Text()}
	if err := protocol.WriteFrame(c, offer); err != nil {
		return err
	}
	lane, err := acceptLane(l, c.There, offer.Ticket)
	if err != nil {
		return errNoLane
	}
	_ = l.Close()
	defer lane.Close()
	defer context.AfterFunc(ctx, func() { services.Abort(lane) })()
	if _, err := io.Copy(lane, body); err != nil {
		return err
	}
	_ = lane.CloseWrite() // fails if the receiver has its last byte and is gone already
	<-ctx.Done()          // closing c now would end the lane at the receiver with bytes still on their way
	return nil
}

// acceptLane waits for the connection that comes from the receiver's node, which the tunnel vouches for, and from
// the receiving process among that node's users, which the ticket does.
func acceptLane(l *net.TCPListener, from netip.Addr, ticket string) (*net.TCPConn, error) {
	deadline := time.Now().Add(2 * laneTimeout)
	if err := l.SetDeadline(deadline); err != nil {
		return nil, err
	}
	for {
		lane, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if addrPort(lane.RemoteAddr()).Addr() == from && lane.SetReadDeadline(deadline) == nil {
			shown := make([]byte, len(ticket))
			if _, err := io.ReadFull(lane, shown); err == nil && subtle.ConstantTimeCompare(shown, []byte(ticket)) == 1 {
				return lane, nil
			}
		}
		services.Abort(lane)
	}
}

// dialLane connects to the lane that the sender offered. Binding to our own overlay address makes it fail, rather
// than leave by the default route, where the tunnel is not in this network namespace.
func dialLane(ctx context.Context, c *services.Conn, offer protocol.FileLane) (net.Conn, error) {
	dialer := net.Dialer{Timeout: laneTimeout, LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.Here, 0))}
	lane, err := dialer.DialContext(ctx, "tcp6", netip.AddrPortFrom(c.There, offer.Port).String())
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(lane, offer.Ticket); err != nil {
		_ = lane.Close()
		return nil, err
	}
	return lane, nil
}

// whileOpen returns a context that ends with c, on which nothing more is to be read. release closes c.
func whileOpen(ctx context.Context, c *services.Conn) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer cancel()
		_, _ = c.Read(make([]byte, 1))
	})
	return ctx, func() { _ = c.Close(); watcher.Wait() }
}

func addrPort(a net.Addr) netip.AddrPort {
	tcp, _ := a.(*net.TCPAddr)
	return tcp.AddrPort()
}
