package platform

import (
	"net"
	"net/netip"
	"syscall"
)

// BypassMark is the firewall mark that SocketOptions.Marked sets on Linux, for a library that opens its own sockets.
const BypassMark = 0x50

// SocketOptions is how a socket is to be.
type SocketOptions struct {
	// Marked keeps its packets out of the tunnel, whatever routes lead there.
	Marked bool
	// Interface, if set, is the only one that it sends and receives on, whatever the routes say.
	Interface string
}

// Sockets is the host's side of sockets. HostSockets returns it.
type Sockets interface {
	// Apply sets the options of a socket that is not connected yet.
	Apply(socket syscall.RawConn, want SocketOptions) error
	// Owner returns the user who opened the TCP connection from client to server, both on this host.
	Owner(client, server netip.AddrPort) (uid int, err error)
}

// Control applies the options, and fits net.Dialer and net.ListenConfig.
func (o SocketOptions) Control(_, _ string, socket syscall.RawConn) error {
	return HostSockets().Apply(socket, o)
}

// MarkedDialer returns a dialler whose sockets and DNS questions stay out of the tunnel.
func MarkedDialer() *net.Dialer {
	return &net.Dialer{Control: SocketOptions{Marked: true}.Control, Resolver: MarkedResolver()}
}
