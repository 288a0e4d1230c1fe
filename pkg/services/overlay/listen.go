package overlay

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/mudler/edgevpn/internal/platform"
)

// Listen accepts TCP connections that come through the tunnel, and no others. An
// address such as ":80" stands for all of the node's overlay addresses, present and future.
func (w *Network) Listen(network, address string) (net.Listener, error) {
	var l net.Listener
	at, err := w.listenAddress("tcp", network, address)
	switch {
	case err != nil:
	case w.Stack != nil:
		l, err = w.Stack.ListenTCP(at)
	default:
		return w.watch(w.onInterface().Listen(w.life, network, address))
	}
	if err != nil {
		return nil, fmt.Errorf("listen %s %s: %w", network, address, err)
	}
	return w.watch(l, nil)
}

// ListenPacket is Listen for UDP.
func (w *Network) ListenPacket(network, address string) (conn net.PacketConn, err error) {
	at, err := w.listenAddress("udp", network, address)
	switch {
	case err != nil:
	case w.Stack != nil:
		conn, err = w.Stack.ListenUDP(at)
	default:
		return w.onInterface().ListenPacket(w.life, network, address)
	}
	if err != nil {
		return nil, fmt.Errorf("listen %s %s: %w", network, address, err)
	}
	return conn, nil
}

func (w *Network) onInterface() *net.ListenConfig {
	config := &net.ListenConfig{Control: platform.SocketOptions{Interface: w.Tunnel.Interface()}.Control}
	config.SetMultipathTCP(false) // its further paths would lead beside the tunnel
	return config
}

func (w *Network) listenAddress(want, network, address string) (netip.AddrPort, error) {
	carrier, family := splitNetwork(network)
	if carrier != want {
		return netip.AddrPort{}, net.UnknownNetworkError(network)
	}
	name, port, err := splitAddress(address)
	var addr netip.Addr
	switch {
	case err != nil:
	case name != "":
		if addr, err = netip.ParseAddr(name); err == nil && !addr.IsUnspecified() && !slices.Contains(w.Addresses(), addr.Unmap()) {
			err = syscall.EADDRNOTAVAIL
		}
	case family == "4":
		addr = netip.IPv4Unspecified()
	}
	return netip.AddrPortFrom(addr, port), cmp.Or(context.Cause(w.life), err)
}

// listener ends with the network's life, and says why.
type listener struct {
	net.Listener
	life    context.Context
	unwatch func() bool
}

func (w *Network) watch(l net.Listener, err error) (net.Listener, error) {
	if err != nil {
		return nil, err
	}
	return &listener{l, w.life, context.AfterFunc(w.life, func() { _ = l.Close() })}, nil
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, cmp.Or(context.Cause(l.life), err)
	}
	return conn, nil
}

func (l *listener) Close() error {
	l.unwatch()
	return l.Listener.Close()
}
