// Package netstack is a TCP/IP stack inside the process, which takes the place
// of the tunnel's interface and needs no privileges.
//
// It sets up gVisor's stack directly. wireguard-go's wrapper of it fixes the
// addresses at creation, while a node's is claimed later and can move.
package netstack

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

const nic = 1

// Stack is a tun.Stack. It answers pings, and refuses the ports that nothing listens on.
type Stack struct {
	stack      *stack.Stack
	link       link
	ipv4, ipv6 stack.NetworkEndpoint
	own        []netip.Prefix
	orphans    orphans
	wide       wideConns
	bursts     atomic.Int32
	close      func()
}

// New returns a stack with no address.
func New(mtu int) (*Stack, error) {
	s := &Stack{
		orphans: orphans{limit: maxOrphans},
		wide:    wideConns{limit: maxWide},
		link:    newLink(mtu),
		stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
			HandleLocal:        true,
		}),
	}
	s.close = sync.OnceFunc(func() {
		s.stack.Destroy()
		s.link.Close()
	})
	err := errors.Join(
		convert(s.stack.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true)))),
		convert(s.stack.SetTransportProtocolOption(tcp.ProtocolNumber,
			&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: narrowBuffer, Max: wideBuffer})),
		convert(s.stack.CreateNIC(nic, s.link)))
	if err != nil {
		s.close()
		return nil, fmt.Errorf("set up the userspace network stack: %w", err)
	}
	// Both exist, now that the interface does.
	s.ipv4, _ = s.stack.GetNetworkEndpoint(nic, ipv4.ProtocolNumber)
	s.ipv6, _ = s.stack.GetNetworkEndpoint(nic, ipv6.ProtocolNumber)
	s.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}, {Destination: header.IPv6EmptySubnet, NIC: nic}})
	return s, nil
}

// convert returns the error that the host's stack would, where callers tell those apart.
func convert(err tcpip.Error) error {
	switch err.(type) {
	case nil:
		return nil
	case *tcpip.ErrConnectionRefused:
		return syscall.ECONNREFUSED
	case *tcpip.ErrNetworkUnreachable:
		return syscall.ENETUNREACH
	case *tcpip.ErrHostUnreachable:
		return syscall.EHOSTUNREACH
	case *tcpip.ErrPortInUse:
		return syscall.EADDRINUSE
	case *tcpip.ErrBadLocalAddress:
		return syscall.EADDRNOTAVAIL
	default:
		return errors.New(err.String())
	}
}

// locate returns an address as the stack takes it. An invalid one stands for all, of both families.
func locate(at netip.AddrPort) (tcpip.FullAddress, tcpip.NetworkProtocolNumber) {
	full, addr := tcpip.FullAddress{Port: at.Port()}, at.Addr().Unmap()
	if addr.IsValid() && !addr.IsUnspecified() {
		full.Addr = tcpip.AddrFromSlice(addr.AsSlice())
	}
	if addr.Is4() {
		return full, ipv4.ProtocolNumber
	}
	return full, ipv6.ProtocolNumber
}

// SetAddresses gives the stack just these addresses. Calls must not overlap.
func (s *Stack) SetAddresses(want []netip.Prefix) (err error) {
	s.own = slices.DeleteFunc(s.own, func(p netip.Prefix) bool {
		stale := !slices.Contains(want, p)
		if stale {
			err = errors.Join(err, convert(s.stack.RemoveAddress(nic, tcpip.AddrFromSlice(p.Addr().AsSlice()))))
		}
		return stale
	})
	for _, p := range want {
		if !slices.Contains(s.own, p) {
			err = errors.Join(err, s.addAddress(p))
		}
	}
	return err
}

func (s *Stack) addAddress(p netip.Prefix) error {
	if p.Addr().Is6() && s.link.MTU() < header.IPv6MinimumMTU {
		return syscall.EAFNOSUPPORT
	}
	full, family := locate(netip.AddrPortFrom(p.Addr(), 0))
	err := s.stack.AddProtocolAddress(nic, tcpip.ProtocolAddress{Protocol: family, AddressWithPrefix: full.Addr.WithPrefix()}, stack.AddressProperties{})
	if err == nil {
		s.own = append(s.own, p)
	}
	return convert(err)
}

// Close ends every connection. It may be called again.
func (s *Stack) Close() error {
	s.close()
	return nil
}
