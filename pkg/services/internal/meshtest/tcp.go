package meshtest

import (
	"context"
	"net"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/services"
)

// Listen opens a free port on loopback, until the test ends.
func Listen(t testing.TB) *net.TCPListener {
	t.Helper()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	Must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// ServeTCP runs a server on loopback, and returns its address.
func ServeTCP(t testing.TB, handle func(*net.TCPConn)) string {
	t.Helper()
	l := Listen(t)
	Go(t, func(ctx context.Context) error {
		services.ServeTCP(ctx, l, zap.NewNop(), func(_ context.Context, c *net.TCPConn) { handle(c) })
		return nil
	})
	return l.Addr().String()
}

// DialTCP returns a connection that lasts for Patience, or until the test ends.
func DialTCP(t testing.TB, address string) *net.TCPConn {
	t.Helper()
	to, err := net.ResolveTCPAddr("tcp", address)
	Must(t, err)
	return connect(t, nil, to)
}

func connect(t testing.TB, from, to *net.TCPAddr) *net.TCPConn {
	t.Helper()
	c, err := net.DialTCP("tcp", from, to)
	Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	Must(t, c.SetDeadline(time.Now().Add(Patience)))
	return c
}

// ClosedPort returns an address that refuses connections. A client's socket keeps any server from taking it.
func ClosedPort(t testing.TB) string {
	t.Helper()
	to, _ := Listen(t).Addr().(*net.TCPAddr)
	return connect(t, &net.TCPAddr{IP: to.IP}, to).LocalAddr().String()
}
