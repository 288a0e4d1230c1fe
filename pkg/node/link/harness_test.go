package link

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/goleak"

	"github.com/mudler/edgevpn/pkg/node/transport"
)

const (
	echoProtocol = "/test/echo"
	patience     = 30 * time.Second
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// lossyConn loses everything, both ways, while down is set.
type lossyConn struct {
	net.PacketConn
	down atomic.Bool
}

func (c *lossyConn) WriteTo(p []byte, to net.Addr) (int, error) {
	if c.down.Load() {
		return len(p), nil
	}
	return c.PacketConn.WriteTo(p, to)
}

func (c *lossyConn) ReadFrom(p []byte) (int, net.Addr, error) {
	for {
		if n, from, err := c.PacketConn.ReadFrom(p); err != nil || !c.down.Load() {
			return n, from, err
		}
	}
}

func (*lossyConn) SetReadBuffer(int) error  { return nil }
func (*lossyConn) SetWriteBuffer(int) error { return nil }

// member is a manager on loopback that serves echoProtocol.
type member struct {
	*Manager
	id        peer.ID
	key       crypto.PrivKey
	udp       *lossyConn
	quic, tcp ma.Multiaddr
	routes    sync.Map // peer.ID -> []transport.Route
}

type setup struct {
	Config
	key crypto.PrivKey
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func start(t testing.TB, s setup) *member {
	t.Helper()
	m := &member{key: s.key, udp: &lossyConn{PacketConn: must(net.ListenPacket("udp4", "127.0.0.1:0"))}}
	if m.key == nil {
		m.key, _, _ = crypto.GenerateEd25519Key(nil)
	}
	h := must(transport.New(transport.Config{
		Key: m.key, QUIC: []net.PacketConn{m.udp},
		Addrs: func() []ma.Multiaddr { return nil }, Forbidden: func(netip.Addr) bool { return false },
	}))
	s.Routes = func(p peer.ID) []transport.Route {
		known, _ := m.routes.Load(p)
		routes, _ := known.([]transport.Route)
		return append([]transport.Route{}, routes...)
	}
	s.Welcome, s.Changed, s.Arrived = func() bool { return false }, func() {}, func(Info) {}
	m.Manager, m.id = New(h, s.Config), h.ID()
	t.Cleanup(func() {
		_ = m.Close()
		_ = m.udp.Close()
	})
	m.Handle(echoProtocol, func(s network.Stream) {
		_, _ = io.Copy(s, s)
		_ = s.Close()
	})
	if err := h.Start(m.RelayClient()); err != nil {
		t.Fatal(err)
	}
	if err := h.Network().Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0")); err != nil {
		t.Fatal(err)
	}
	m.quic = transport.Addr(transport.QUIC, netip.MustParseAddrPort(m.udp.LocalAddr().String()))
	for _, addr := range h.Network().ListenAddresses() {
		if transport.KindOf(addr) == transport.TCP {
			m.tcp = addr
		}
	}
	return m
}

// know gives m the addresses of another, each a second behind the one before.
func (m *member) know(other *member, addrs ...ma.Multiaddr) {
	var routes []transport.Route
	for i, addr := range addrs {
		routes = append(routes, transport.Route{Addr: addr, Delay: time.Duration(i) * time.Second})
	}
	m.routes.Store(other.id, routes)
}

func (m *member) join(t testing.TB, other *member, addrs ...ma.Multiaddr) {
	t.Helper()
	m.know(other, addrs...)
	if err := m.Connect(within(t), other.id); err != nil {
		t.Fatal(err)
	}
}

func (m *member) echo(ctx context.Context, p peer.ID, size int) error {
	s, err := m.OpenStream(ctx, p, echoProtocol)
	if err != nil {
		return err
	}
	defer s.Reset() //nolint:errcheck // it is only in case of failure
	go func() { _, _ = s.Write(make([]byte, size)) }()
	_, err = io.ReadFull(s, make([]byte, size))
	return err
}

func within(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	poll := time.NewTicker(5 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(patience); !done(); <-poll.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
