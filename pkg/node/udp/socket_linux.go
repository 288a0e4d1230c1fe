package udp

import (
	"errors"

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
		// neither fragment nor believe ICMP.
		if b.addr.Is4() {
			err = errors.Join(err, set(unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE))
		} else {
			err = errors.Join(err, set(unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE))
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
			t := Train{Endpoint: envelopes[i].endpoint(), Data: space[i*receiveSpace:][:h.length], Stride: groStride(control)}
			if t.Stride == 0 {
				t.Stride = len(t.Data)
			} else {
				again = true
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
