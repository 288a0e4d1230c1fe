package transport

import (
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
	"net"
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
	"golang.org/x/time/rate"
)

const (
	// quicKeepAlive is under the 30 s after which the stingiest NATs forget a
	// UDP mapping. Only the dialler sends it.
	quicKeepAlive   = 25 * time.Second
	quicIdleTimeout = 70 * time.Second
	// quicPacketSize is QUIC's minimum and never grows: quic-go does not step
	// back down when a path starts to drop large packets.
	quicPacketSize = 1200
	// unprovenHandshakes is how many handshakes a second may start before the
	// sender has to show that its source address is real.
	unprovenHandshakes = 200
)

// quicStack is libp2p's QUIC transport on sockets and settings of our own.
type quicStack struct {
	transport.Transport

	manager *quicreuse.ConnManager
	sockets []*quicSocket
	listen  []ma.Multiaddr
}

func newQUICStack(c Config, resources network.ResourceManager) (*quicStack, error) {
	secret, err := c.Key.Raw()
	if err != nil {
		return nil, err
	}
	// The same key after a restart lets us reset the connections of the last run.
	derived, err := hkdf.Key(sha256.New, secret, nil, "edgevpn quic stateless reset", len(quic.StatelessResetKey{}))
	if err != nil {
		return nil, err
	}
	resetKey := quic.StatelessResetKey(derived)
	s := &quicStack{}
	if s.manager, err = quicreuse.NewConnManager(resetKey, quic.TokenGeneratorKey{}); err != nil {
		return nil, err
	}
	unproven := rate.NewLimiter(unprovenHandshakes, unprovenHandshakes)
	for _, conn := range c.QUIC {
		socket := &quicSocket{conn: conn, Transport: &quic.Transport{
			Conn:                conn,
			StatelessResetKey:   &resetKey,
			VerifySourceAddress: func(addr net.Addr) bool { return !unproven.Allow() || resources.VerifySourceAddress(addr) },
			ConnContext:         chargeHandshake(resources),
		}}
		s.sockets = append(s.sockets, socket)
		if err := s.lend(socket); err != nil {
			return nil, errors.Join(err, s.stop())
		}
	}
	s.Transport, err = libp2pquic.NewTransport(c.Key, s.manager, nil, c.Forbidden, resources,
		libp2pquic.WithTLSIdentityOption(libp2ptls.WithCertTemplate(timelessCertificate())))
	if err != nil {
		return nil, errors.Join(err, s.stop())
	}
	return s, nil
}

// lend hands socket to libp2p, which takes only sockets that it believes to be
// bound to every address.
func (s *quicStack) lend(socket *quicSocket) error {
	local, err := netip.ParseAddrPort(socket.conn.LocalAddr().String())
	if err != nil {
		return err
	}
	family, everywhere := "udp6", netip.IPv6Unspecified()
	if local.Addr().Unmap().Is4() {
		family, everywhere = "udp4", netip.IPv4Unspecified()
	}
	local = netip.AddrPortFrom(everywhere, local.Port())
	s.listen = append(s.listen, Addr(QUIC, local))
	_, err = s.manager.LendTransport(family, socket, boundTo{socket.conn, net.UDPAddrFromAddrPort(local)})
	return err
}

// CanDial refuses a family with no socket, for which libp2p would open one.
func (s *quicStack) CanDial(addr ma.Multiaddr) bool {
	for _, own := range s.listen {
		if len(addr) > 0 && own[0].Code() == addr[0].Code() {
			return s.Transport.CanDial(addr)
		}
	}
	return false
}

func (s *quicStack) stop() error {
	err := s.manager.Close()
	for _, socket := range s.sockets {
		err = errors.Join(err, socket.Close())
	}
	return err
}

// chargeHandshake counts a connection against the limits from its first packet.
func chargeHandshake(resources network.ResourceManager) func(context.Context, *quic.ClientInfo) (context.Context, error) {
	return func(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
		from, err := quicreuse.ToQuicMultiaddr(client.RemoteAddr, quic.Version1)
		if err != nil {
			return ctx, err
		}
		scope, err := resources.OpenConnection(network.DirInbound, false, from)
		if err != nil {
			return ctx, err
		}
		context.AfterFunc(ctx, scope.Done)
		return network.WithConnManagementScope(ctx, scope), nil
	}
}

// timelessCertificate is valid whatever either clock says. libp2p's own starts
// an hour before now, which shuts out a peer whose clock is further behind.
// The certificate only carries the host key, so its dates protect nothing.
func timelessCertificate() *x509.Certificate {
	var serial [8]byte
	rand.Read(serial[:])
	return &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(serial[:]),
		NotBefore:    time.Date(1950, time.January, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:     time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
	}
}

type boundTo struct {
	net.PacketConn
	addr net.Addr
}

func (b boundTo) LocalAddr() net.Addr { return b.addr }

// quicSocket runs QUIC on one socket, and puts our settings over libp2p's.
type quicSocket struct {
	*quic.Transport
	conn net.PacketConn
}

func (s *quicSocket) Listen(secure *tls.Config, c *quic.Config) (quicreuse.QUICListener, error) {
	return s.Transport.Listen(secure, tuned(c, 0))
}

func (s *quicSocket) Dial(ctx context.Context, to net.Addr, secure *tls.Config, c *quic.Config) (*quic.Conn, error) {
	return s.Transport.Dial(ctx, to, secure, tuned(c, quicKeepAlive))
}

func tuned(c *quic.Config, keepAlive time.Duration) *quic.Config {
	c = c.Clone()
	c.KeepAlivePeriod = keepAlive
	c.MaxIdleTimeout = quicIdleTimeout
	c.MaxIncomingStreams = maxStreams
	c.MaxIncomingUniStreams = -1
	c.EnableDatagrams = false
	c.InitialPacketSize = quicPacketSize
	c.DisablePathMTUDiscovery = true
	return c
}
