// Package lane opens a TCP connection through the tunnel for the two ends of a stream. The kernel's TCP over the
// tunnel is far faster than a stream in libp2p's QUIC, and the bytes skip both daemons' control sockets.
package lane

import (
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"
)

const (
	// Worthwhile is the least number of bytes that repays the round trips of a lane.
	Worthwhile = 4 << 20
	// timeout is how long a firewall on the tunnel can keep a lane from failing.
	timeout = 3 * time.Second
)

// Listen opens a random port on this node's overlay address. It fails if the process is not in the network namespace
// of the tunnel.
func Listen(here netip.Addr) (l *net.TCPListener, port uint16, err error) {
	if !here.IsValid() {
		return nil, 0, errors.New("no lane leads here") // no address would mean every address
	}
	if l, err = net.ListenTCP("tcp6", net.TCPAddrFromAddrPort(netip.AddrPortFrom(here, 0))); err != nil {
		return nil, 0, err
	}
	return l, addrPort(l.Addr()).Port(), nil
}

// Accept waits for the connection that comes from the caller's node, which the tunnel vouches for, and from the
// calling process among that node's users, which the ticket does. It closes l.
func Accept(ctx context.Context, l *net.TCPListener, from netip.Addr, ticket string) (*net.TCPConn, error) {
	defer l.Close()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	deadline := time.Now().Add(2 * timeout)
	if err := l.SetDeadline(deadline); err != nil {
		return nil, err
	}
	for {
		c, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if addrPort(c.RemoteAddr()).Addr() == from && c.SetReadDeadline(deadline) == nil {
			shown := make([]byte, len(ticket))
			if _, err := io.ReadFull(c, shown); err == nil && subtle.ConstantTimeCompare(shown, []byte(ticket)) == 1 {
				return c, c.SetReadDeadline(time.Time{})
			}
		}
		_ = c.SetLinger(0)
		_ = c.Close()
	}
}

// Dial connects to a lane, to which the caller then writes the ticket. Binding to our own overlay address makes it
// fail, rather than leave by the default route, where the tunnel is not in this network namespace.
func Dial(ctx context.Context, here netip.Addr, there netip.AddrPort) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: timeout}
	return dialer.DialTCP(ctx, "tcp6", netip.AddrPortFrom(here, 0), there)
}

func addrPort(a net.Addr) netip.AddrPort {
	tcp, _ := a.(*net.TCPAddr)
	return tcp.AddrPort()
}
