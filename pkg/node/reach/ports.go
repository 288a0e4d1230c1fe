package reach

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"syscall"

	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/node/udp"
)

const (
	portFile, portVersion = "port.json", 1

	// Picked ports lie below those that Linux and Kubernetes hand out, so that a
	// remembered one is still free at the next start.
	firstPort, portRange = 20000, 10000
	pickAttempts         = 50
)

// ports is where a node listens. An unspecified address stands for its whole family.
type ports struct {
	udp     []netip.AddrPort // at most one in each family, and all with one port
	tcp     []netip.AddrPort // each takes both plain and WebSocket connections
	web     []netip.AddrPort // those of tcp that are also advertised as WebSocket
	anyIPv6 bool             // nobody asked for IPv6, so the host may lack it
}

// CheckListen says why the node could not listen on addrs, or returns nil.
func CheckListen(addrs []ma.Multiaddr) error {
	_, err := planPorts(addrs, firstPort)
	return err
}

// planPorts fills in port wherever addrs name none.
func planPorts(addrs []ma.Multiaddr, port uint16) (p ports, err error) {
	if len(addrs) == 0 {
		all := []netip.AddrPort{netip.AddrPortFrom(netip.IPv4Unspecified(), port), netip.AddrPortFrom(netip.IPv6Unspecified(), port)}
		return ports{udp: all, tcp: slices.Clone(all), anyIPv6: true}, nil
	}
	for _, addr := range addrs {
		kind := transport.KindOf(addr)
		at, ok := transport.Endpoint(addr)
		if !ok || kind <= transport.Circuit || !transport.Addr(kind, at).Equal(addr) {
			return p, fmt.Errorf("%s is not an IP address followed by /udp/PORT/quic-v1, /tcp/PORT or /tcp/PORT/ws", addr)
		}
		at = netip.AddrPortFrom(at.Addr(), cmp.Or(at.Port(), port))
		switch {
		case kind == transport.WebSocket:
			p.tcp, p.web = appendNew(p.tcp, at), appendNew(p.web, at)
		case kind == transport.TCP:
			p.tcp = appendNew(p.tcp, at)
		case slices.Contains(p.udp, at):
		case p.hasUDP(at.Addr()) || len(p.udp) > 0 && p.udp[0].Port() != at.Port():
			return p, fmt.Errorf("%s is a second UDP address: there is room for one port, on one IPv4 and one IPv6 address", addr)
		default:
			p.udp = append(p.udp, at)
		}
	}
	// The tunnel needs a UDP port whether or not one is named.
	if len(p.udp) == 0 {
		for _, at := range p.tcp {
			if !p.hasUDP(at.Addr()) {
				p.udp = append(p.udp, netip.AddrPortFrom(at.Addr(), port))
			}
		}
	}
	return p, nil
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func (p ports) hasUDP(family netip.Addr) bool {
	return slices.ContainsFunc(p.udp, func(at netip.AddrPort) bool { return at.Addr().Is4() == family.Is4() })
}

// takePorts binds the configured port, or else the remembered one, or else a new one.
func takePorts(c Config) (ports, *udp.Socket, error) {
	if c.Port != 0 {
		return bind(c, uint16(c.Port))
	}
	remembered, _, err := state.Load[uint16](c.State, portFile, portVersion)
	if errors.Is(err, state.ErrDamaged) {
		c.Logger.Warn("the remembered port is unreadable, so the node takes another; --port fixes one", zap.Error(err))
	} else if err != nil {
		return ports{}, nil, err
	}
	for try, port := 1, remembered; ; try, port = try+1, 0 {
		port = cmp.Or(port, firstPort+rand.N[uint16](portRange))
		p, socket, err := bind(c, port)
		if platform.Errno(err) == syscall.EADDRINUSE && try < pickAttempts {
			continue
		} else if err != nil || port == remembered {
			return p, socket, err
		}
		if remembered != 0 {
			c.Logger.Warn("another program holds the remembered port, so the node has moved; --port fixes one",
				zap.Uint16("from", remembered), zap.Uint16("to", port))
		}
		if err := state.Save(c.State, portFile, portVersion, port); err != nil {
			c.Logger.Warn("cannot remember the port", zap.Error(err))
		}
		return p, socket, nil
	}
}

func bind(c Config, port uint16) (ports, *udp.Socket, error) {
	p, err := planPorts(c.Listen, port)
	if err != nil {
		return p, nil, err
	}
	// libp2p opens the TCP ports when it starts, which is too late to pick others.
	for _, at := range slices.Clone(p.tcp) {
		probe, err := net.ListenTCP("tcp"+family(at.Addr()), net.TCPAddrFromAddrPort(at))
		if p.anyIPv6 && at.Addr().Is6() && platform.Errno(err) == syscall.EAFNOSUPPORT {
			p.udp, p.tcp = p.udp[:1], p.tcp[:1]
		} else if err != nil {
			return p, nil, tcpError(at, err)
		} else if err := probe.Close(); err != nil {
			return p, nil, err
		}
	}
	config := udp.Config{Port: int(p.udp[0].Port()), Offload: c.Offload, Marked: c.Marked, Logger: c.Logger}
	for _, at := range p.udp {
		config.Addresses = append(config.Addresses, at.Addr())
	}
	socket, err := udp.Listen(config)
	return p, socket, err
}

func tcpError(at netip.AddrPort, err error) error {
	switch {
	case platform.Errno(err) == syscall.EADDRINUSE:
		return fmt.Errorf("TCP port %d: %w; stop the program that holds it, or choose another with --port", at.Port(), syscall.EADDRINUSE)
	case platform.Errno(err) == syscall.EACCES:
		return fmt.Errorf("TCP port %d: %w; grant CAP_NET_BIND_SERVICE, or choose one above 1023 with --port", at.Port(), syscall.EACCES)
	}
	return fmt.Errorf("cannot listen on %s (%w): give --listen-maddrs an address of this host", at, err)
}

func family(addr netip.Addr) string {
	if addr.Is4() {
		return "4"
	}
	return "6"
}

func (p ports) shareWithQUIC(socket *udp.Socket) (conns []net.PacketConn, err error) {
	for _, at := range p.udp {
		conn, err := socket.ListenQUIC(at.Addr())
		if err != nil {
			return nil, err
		}
		conns = append(conns, conn)
	}
	return conns, nil
}

func (p ports) listenTCP(h *transport.Host) error {
	for _, at := range p.tcp {
		if err := h.Listen(transport.Addr(transport.TCP, at)); err != nil {
			return tcpError(at, err)
		}
	}
	return nil
}

// addrsOn returns the addresses at which the node listens on one of the host's.
func (p ports) addrsOn(ip netip.Addr) []ma.Multiaddr { return p.translated(ip, ip) }

// translated returns the addresses at which a node that listens on inner is
// found behind outer, if a NAT forwards each port to the same number.
func (p ports) translated(inner, outer netip.Addr) (addrs []ma.Multiaddr) {
	for _, group := range []struct {
		kind transport.Kind
		at   []netip.AddrPort
	}{{transport.QUIC, p.udp}, {transport.TCP, p.tcp}, {transport.WebSocket, p.web}} {
		for _, at := range group.at {
			if at.Addr() == inner || at.Addr().IsUnspecified() && at.Addr().Is4() == outer.Is4() {
				addrs = append(addrs, transport.Addr(group.kind, netip.AddrPortFrom(outer, at.Port())))
			}
		}
	}
	return addrs
}

// named returns the addresses that the node was bound to one by one.
func (p ports) named() (ips []netip.Addr) {
	for _, at := range slices.Concat(p.udp, p.tcp) {
		if !at.Addr().IsUnspecified() {
			ips = appendNew(ips, at.Addr())
		}
	}
	return ips
}

// portOn returns the first of the ports that is open on ip, or 0.
func portOn(list []netip.AddrPort, ip netip.Addr) uint16 {
	for _, at := range list {
		if at.Addr() == ip || at.Addr().IsUnspecified() && at.Addr().Is4() == ip.Is4() {
			return at.Port()
		}
	}
	return 0
}
