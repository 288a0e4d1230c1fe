package udp

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

const (
	canOffload   = true
	receiveBatch = 16
	// socketBuffer holds a few milliseconds of traffic at 10 Gbit/s.
	socketBuffer = 8 << 20
)

func (s *Socket) tune(b *binding) error {
	var err error
	controlErr := b.raw.Control(func(fd uintptr) {
		set := func(level, option, value int) error { return unix.SetsockoptInt(int(fd), level, option, value) }
		// The forced sizes need CAP_NET_ADMIN; the plain ones stop at the host's cap.
		if set(unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer) != nil || set(unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer) != nil {
			err = errors.Join(set(unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer), set(unix.SOL_SOCKET, unix.SO_SNDBUF, socketBuffer))
		}
		// Both users of the port measure the path's MTU, so the kernel must
		// neither fragment nor believe ICMP. Both answer from where they were asked.
		if b.addr.Is4() {
			err = errors.Join(err, set(unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE), set(unix.IPPROTO_IP, unix.IP_PKTINFO, 1))
		} else {
			err = errors.Join(err, set(unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE), set(unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1))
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
		if _, _, err := b.conn.WriteMsgUDP(piece, control, to); err != nil {
			return err
		}
	}
	return nil
}

// read runs until the socket is closed.
func (s *Socket) read(b *binding) {
	var (
		space     = make([]byte, receiveBatch*receiveSpace)
		headers   = make([]mmsghdr, receiveBatch)
		envelopes = make([]envelope, receiveBatch)
		trains    []Train
		filled    = receiveBatch
	)
	receive := func(fd uintptr) (again bool) {
		for i := range filled {
			envelopes[i].wrap(&headers[i], space[i*receiveSpace:][:receiveSpace], controlSpace)
		}
		var errno unix.Errno
		if filled, errno = mmsg(unix.SYS_RECVMMSG, fd, headers); errno != 0 {
			return errno != unix.EAGAIN
		}
		// A lone datagram was all that there was, and the poller reports the next.
		// In the time that more take, others will have come.
		again, trains = filled > 1, trains[:0]
		for i, h := range headers[:filled] {
			control := envelopes[i].control[:h.Controllen]
			stride, local := findControls(control)
			t := Train{envelopes[i].endpoint(), parseLocal(local), space[i*receiveSpace:][:h.length], int(h.length)}
			if stride != nil {
				t.Stride, again = int(binary.NativeEndian.Uint32(stride)), true
			}
			trains = s.sort(b, trains, &t, control)
		}
		b.deliver(trains)
		return again
	}
	for {
		if b.raw.Read(receive) != nil {
			return
		}
	}
}
