package devices

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"

	wire "github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/dns/server"
	"github.com/mudler/edgevpn/pkg/vpn/netstack"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const portDNS = 53

// resolverAddress is where every gateway answers its devices. It is nobody's,
// so it hides no member's own DNS server, and stays when the gateway's address changes.
func resolverAddress() netip.Addr { return platform.ExitResolver(netip.IPv4Unspecified()) }

// resolver is a server.Handler that follows Service.SetResolver.
type resolver struct{ current *atomic.Pointer[dns.Resolver] }

// Admits lets all ask, since only devices can.
func (resolver) Admits(netip.Addr) bool { return true }

func (r resolver) Answer(ctx context.Context, client netip.Addr, query *wire.Msg) *wire.Msg {
	if current := r.current.Load(); current != nil {
		return current.Answer(ctx, client, query)
	}
	return &wire.Msg{MsgHdr: wire.MsgHdr{Rcode: wire.RcodeServerFailure}}
}

// dnsServer answers on a network stack of its own, so it needs no port of the host's.
type dnsServer struct {
	address netip.Addr
	stack   *netstack.Stack
	server  *server.Server
	serving sync.WaitGroup
}

func newDNSServer(h server.Handler, answers *wireGuard) (_ *dnsServer, err error) {
	s, at := &dnsServer{address: resolverAddress()}, netip.AddrPortFrom(resolverAddress(), portDNS)
	if s.stack, err = netstack.New(packet.MinIPv6MTU); err != nil {
		return nil, err
	}
	err = s.stack.SetAddresses([]netip.Prefix{netip.PrefixFrom(at.Addr(), at.Addr().BitLen())})
	packets, noUDP := s.stack.ListenUDP(at)
	streams, noTCP := s.stack.ListenTCP(at)
	if err = errors.Join(err, noUDP, noTCP); err == nil {
		s.server, err = server.Serve(at, packets, streams, h)
	}
	if err != nil {
		return nil, errors.Join(err, s.stack.Close())
	}
	s.serving.Go(func() { _ = s.stack.Serve(portSink{answers}) }) // it ends at close
	return s, nil
}

func (s *dnsServer) ask(p *packet.Packet) { s.stack.NewWriter().Write(p) }

func (s *dnsServer) close() {
	_, _ = s.server.Close(), s.stack.Close() // nothing of the host's depends on them
	s.serving.Wait()
}

// portSink makes a tun.Sink of the port.
type portSink struct{ *wireGuard }

func (s portSink) Packet(p *packet.Packet) { s.send(p) }
func (portSink) Unreadable()               {}
