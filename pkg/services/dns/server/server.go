// Package server carries DNS messages over UDP and TCP. It looks after what
// does not depend on the answers: who may ask, EDNS, truncation and limits.
package server

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
)

const (
	// MaxConnections is how many TCP clients are served at once. Others wait.
	MaxConnections = 256
	// MaxDatagram is the largest answer over UDP: one that crosses any IPv6
	// path, and the tunnel, in one piece.
	MaxDatagram = 1232

	writeTimeout = 2 * time.Second
	// portAttempts is how often a free UDP port is tried for TCP too.
	portAttempts = 10
)

// Handler is what a Server speaks for. Its methods are called concurrently.
type Handler interface {
	// Admits reports whether client may ask at all.
	Admits(client netip.Addr) bool
	// Answer answers a query with one question of class IN. The server fills
	// in the ID, the question and the OPT record. ctx ends with the server.
	Answer(ctx context.Context, client netip.Addr, query *dns.Msg) *dns.Msg
}

// Server answers on one address.
type Server struct {
	address  netip.AddrPort
	udp, tcp *dns.Server
	stop     context.CancelFunc
	done     sync.WaitGroup
}

// Listen serves h on address. Port 0 stands for any free one.
func Listen(address netip.AddrPort, h Handler) (*Server, error) {
	packets, streams, err := Bind(address)
	if err != nil {
		return nil, err
	}
	return Serve(netip.AddrPortFrom(address.Addr(), addrPort(packets.LocalAddr()).Port()), packets, streams, h)
}

// Serve serves h on two sockets that have that address, and owns them from here on.
func Serve(address netip.AddrPort, packets net.PacketConn, streams net.Listener, h Handler) (*Server, error) {
	ctx, stop := context.WithCancel(context.Background())
	host := new(Host)
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		if w.WriteMsg(respond(ctx, h, host, w.RemoteAddr(), query)) != nil {
			_ = w.Close() // ends a TCP connection, on which half an answer may be
		}
	})
	s := &Server{
		address: address,
		udp:     &dns.Server{Handler: handler, PacketConn: packets, UDPSize: dns.DefaultMsgSize},
		tcp:     &dns.Server{Handler: handler, Listener: netutil.LimitListener(gate{streams, h}, MaxConnections)},
		stop:    stop,
	}
	for _, transport := range []*dns.Server{s.udp, s.tcp} {
		// A server that has yet to start cannot be shut down.
		started := make(chan error, 2)
		transport.NotifyStartedFunc = func() { started <- nil }
		s.done.Go(func() { started <- transport.ActivateAndServe() })
		if err := <-started; err != nil {
			_, _, _ = packets.Close(), streams.Close(), s.Close()
			return nil, err
		}
	}
	return s, nil
}

// Bind opens one port for both UDP and TCP. Port 0 stands for any free one.
func Bind(address netip.AddrPort) (*net.UDPConn, *net.TCPListener, error) {
	packets, streams, err := bind(address)
	for attempt := 1; err != nil && address.Port() == 0 && attempt < portAttempts; attempt++ {
		packets, streams, err = bind(address)
	}
	return packets, streams, err
}

func bind(address netip.AddrPort) (*net.UDPConn, *net.TCPListener, error) {
	family := ""
	if address.Addr().Is4() {
		family = "4" // or 0.0.0.0 would take IPv6 too
	}
	packets, err := net.ListenUDP("udp"+family, net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, nil, err
	}
	address = netip.AddrPortFrom(address.Addr(), addrPort(packets.LocalAddr()).Port())
	streams, err := net.ListenTCP("tcp"+family, net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, nil, errors.Join(err, packets.Close())
	}
	return packets, streams, nil
}

// Address returns where the server listens.
func (s *Server) Address() netip.AddrPort { return s.address }

// Close stops listening and waits for the handlers.
func (s *Server) Close() error {
	s.stop()
	err := errors.Join(s.udp.Shutdown(), s.tcp.Shutdown())
	s.done.Wait()
	return err
}

func respond(ctx context.Context, h Handler, host *Host, from net.Addr, query *dns.Msg) *dns.Msg {
	client, opt := clientAt(from), query.IsEdns0()
	answer := new(dns.Msg)
	switch {
	case len(query.Question) != 1:
		answer.Rcode = dns.RcodeFormatError
	case !h.Admits(client):
		answer.Rcode = dns.RcodeRefused
	case query.Opcode != dns.OpcodeQuery:
		answer.Rcode = dns.RcodeNotImplemented
	case opt != nil && opt.Version() != 0:
		answer.Rcode = dns.RcodeBadVers
	case query.Question[0].Qclass != dns.ClassINET:
		answer.Rcode = dns.RcodeRefused
	default:
		if answer = h.Answer(ctx, client, query); host.tellsOfAnotherNetwork(client, query.Question[0], answer) {
			answer = &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeRefused}}
		}
	}
	answer.SetRcode(query, answer.Rcode)

	size := dns.MinMsgSize
	if opt != nil {
		answer.SetEdns0(MaxDatagram, opt.Do())
		size = min(int(opt.UDPSize()), MaxDatagram)
	}
	if from.Network() == "tcp" {
		size = dns.MaxMsgSize
	}
	answer.Truncate(size)
	return answer
}

func addrPort(a net.Addr) netip.AddrPort {
	if ip, ok := a.(interface{ AddrPort() netip.AddrPort }); ok {
		return ip.AddrPort()
	}
	return netip.AddrPort{}
}

func clientAt(a net.Addr) netip.Addr { return addrPort(a).Addr().Unmap().WithZone("") }

// gate turns strangers away before they can take up a connection.
type gate struct {
	net.Listener
	handler Handler
}

func (g gate) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if g.handler.Admits(clientAt(conn.RemoteAddr())) {
			return impatientConn{conn}, nil
		}
		_ = conn.Close()
	}
}

// impatientConn gives up on a client that does not read. The library has a
// WriteTimeout, but never applies it.
type impatientConn struct{ net.Conn }

func (c impatientConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
