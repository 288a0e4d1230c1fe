package udp

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/poller"
)

const (
	canOffload = true
	// socketBuffer holds a few milliseconds of traffic at 10 Gbit/s.
	socketBuffer = 8 << 20
	// The kernel deals endpoints out to an address's sockets by a hash. With
	// more sockets than cores, its luck matters little.
	socketsPerCore, maxSockets = 2, 32
)

// conn is a kernel socket.
type conn = *poller.File

func adopt(udp *net.UDPConn) (conn, error) { return poller.Adopt(udp) }

// spread gives b more sockets on its port. The first was bound before
// it allowed others, which has shown that no other program has the port.
// The kernel lets only sockets of the same user join them.
func (s *Socket) spread(b *binding) {
	share := func(raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		return errors.Join(controlErr, err)
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return errors.Join(share(b.conn), share(raw), s.tune(raw, b.addr.Is4()))
	}}
	another := func() (conn, error) {
		bound, err := config.ListenPacket(context.Background(), networkOf(b.addr), netip.AddrPortFrom(b.addr, uint16(s.port)).String())
		if udp, ok := bound.(*net.UDPConn); ok {
			return adopt(udp)
		}
		return nil, err
	}
	for cores := runtime.GOMAXPROCS(0); cores > 1 && len(b.readers) < min(socketsPerCore*cores, maxSockets); {
		c, err := another()
		if err != nil {
			s.log.Debug("the UDP port is read through fewer sockets than there could be", zap.Error(err))
			return
		}
		b.readers = append(b.readers, &reader{conn: c})
	}
}

func (s *Socket) tune(raw syscall.RawConn, is4 bool) error {
	var err error
	controlErr := raw.Control(func(fd uintptr) {
		set := func(level, option, value int) error { return unix.SetsockoptInt(int(fd), level, option, value) }
		// The forced sizes need CAP_NET_ADMIN; the plain ones stop at the host's cap.
		if set(unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer) != nil || set(unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer) != nil {
			err = errors.Join(set(unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer), set(unix.SOL_SOCKET, unix.SO_SNDBUF, socketBuffer))
		}
		// Both users of the port measure the path's MTU, so the kernel must
		// neither fragment nor believe ICMP. Both answer from where they were asked.
		// QUIC reads ECN marks, and asks only the first socket for them.
		if is4 {
			err = errors.Join(err, set(unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE),
				set(unix.IPPROTO_IP, unix.IP_PKTINFO, 1), set(unix.IPPROTO_IP, unix.IP_RECVTOS, 1))
		} else {
			err = errors.Join(err, set(unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE),
				set(unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1), set(unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS, 1))
		}
		if s.offload {
			if err := set(unix.IPPROTO_UDP, unix.UDP_GRO, 1); err != nil {
				s.stopSegmenting(err)
			}
		}
	})
	return errors.Join(controlErr, err)
}

func (s *Socket) stopSegmenting(cause error) {
	if s.segmenting.Swap(false) {
		s.log.Warn("UDP offload is unavailable; sending datagrams one by one, which is slower", zap.Error(cause))
	}
}

// writeQUIC sends what quic-go has made. That answers by the interface of a connection's first
// packet even if no route leads back there, and makes trains wherever the kernel knows of them.
func (s *Socket) writeQUIC(b *binding, data, control []byte, to *net.UDPAddr) error {
	control = slices.Clone(control)
	stride, local := findControls(control)
	if local != nil {
		arrival := parseLocal(local)
		from := s.AnswerFrom(arrival, to.AddrPort().Addr().Unmap())
		if from == (Local{}) { // the host's choice may change, and a connection's address must not
			from.Addr = arrival.Addr
		}
		putLocal(local, from)
	}
	t := Train{Data: data, Stride: len(data)}
	if stride != nil && !s.offload {
		t.Stride = int(binary.NativeEndian.Uint16(stride))
		clear(stride)
	}
	for piece := range t.Datagrams() {
		if err := sendmsg(b, piece, control, to); err != nil {
			return err
		}
	}
	return nil
}

// sendmsg waits while the socket's buffer is full. Its errors are those of package net, which quic-go looks into.
func sendmsg(b *binding, data, control []byte, to *net.UDPAddr) error {
	var name unix.Sockaddr
	switch addr := to.AddrPort().Addr().Unmap(); {
	case addr.Is4() != b.addr.Is4() || !addr.IsValid():
		return &net.AddrError{Err: "not of the socket's family", Addr: to.String()}
	case addr.Is4():
		name = &unix.SockaddrInet4{Port: to.Port, Addr: addr.As4()}
	default:
		name = &unix.SockaddrInet6{Port: to.Port, Addr: addr.As16(), ZoneId: zoneIndex(to.Zone)}
	}
	var failure error
	err := b.conn.Write(func(fd uintptr) bool {
		failure = unix.Sendmsg(int(fd), data, control, name, 0)
		return !errors.Is(failure, unix.EAGAIN) && !errors.Is(failure, unix.EINTR)
	})
	if err = cmp.Or(err, os.NewSyscallError("sendmsg", failure)); err != nil {
		return &net.OpError{Op: "write", Net: networkOf(b.addr), Addr: to, Err: err}
	}
	return nil
}

// zoneIndex returns the index of the interface that an IPv6 zone names, or 0.
func zoneIndex(zone string) uint32 {
	if zone == "" {
		return 0
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	index, _ := strconv.ParseUint(zone, 10, 32)
	return uint32(index)
}
