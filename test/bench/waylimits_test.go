package bench

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"

	"github.com/quic-go/quic-go"

	"github.com/mudler/edgevpn/internal/lab"
)

// These ways of BenchmarkWays leave our own part out of another, and so show the most that it could reach.

// kernelRouter is a router with none of our firewall: the tunnel ends on a host that forwards, with one rule for NAT.
func (s *site) kernelRouter() net.Listener {
	const subnet = "192.168.251.0/24"
	office, h := s.LAN(lab.Subnet(subnet), lab.NoMulticast), s.host("gateway")
	server := s.Host(s.name+"-server", office)
	h.Attach(office)
	h.Sysctl("net.ipv4.ip_forward", "1")
	h.Nft(fmt.Sprintf("table ip plain {\nchain out {\ntype nat hook postrouting priority srcnat\nip daddr %s masquerade\n}\n}\n", subnet))
	router := "--router=" + overlay(s.members).String()
	gateway, client := s.join(h, router), s.join(s.host("client"), router)
	client.Host.Run("ip", "route", "add", subnet, "dev", "edgevpn0")
	client.Host.WaitPing(server.IPv4(), lab.Patience)
	client.WaitPath(gateway, "direct", lab.Patience)
	gateway.WaitPath(client, "direct", lab.Patience)
	return dial(client.Host, s.listen(server, server.IPv4()), "tcp")
}

// bareQUIC is a stream of quic-go on sockets of its own, with a node's size of packets and nothing to forward.
func (s *site) bareQUIC() net.Listener {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check(s.tb, err)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	check(s.tb, err)
	secure := &tls.Config{NextProtos: []string{"bench"}, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}}
	h := s.host("quic-server")
	l, err := quic.Listen(h.ListenPacket("udp4", netip.AddrPortFrom(h.IPv4(), 443).String()), secure, nil)
	check(s.tb, err)
	s.tb.Cleanup(func() { _ = l.Close() })
	return dial(s.host("quic-client"), quicListener{l}, "quic")
}

// quicListener opens one stream on each connection.
type quicListener struct{ *quic.Listener }

func (l quicListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept(context.Background())
	if err != nil {
		return nil, err
	}
	stream, err := conn.OpenStream()
	return quicStream{stream, conn}, err
}

type quicStream struct {
	*quic.Stream
	*quic.Conn
}

func (s quicStream) Close() error { return s.CloseWithError(0, "") }
