//go:build linux

package udp

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

const sendBatch = 64

// Sender writes to the shared port without allocating. It belongs to one
// goroutine at a time.
type Sender struct {
	socket    *Socket
	headers   [sendBatch]mmsghdr
	envelopes [sendBatch]envelope
	staged    [sendBatch]Train
	count     int      // of staged messages
	binding   *binding // that they leave by
	next      int      // the first that the kernel has not taken
	failed    int

	// The arguments of RawConn's methods, made once.
	try  func(fd uintptr)
	wait func(fd uintptr) bool
	// transmit is sendmmsg.
	transmit func(fd uintptr, headers []mmsghdr) (int, unix.Errno)
	errno    unix.Errno
}

// NewSender returns a Sender for one goroutine.
func (s *Socket) NewSender() *Sender {
	w := &Sender{socket: s}
	w.transmit = func(fd uintptr, headers []mmsghdr) (int, unix.Errno) { return mmsg(unix.SYS_SENDMMSG, fd, headers) }
	w.wait = func(fd uintptr) bool {
		var n int
		n, w.errno = w.transmit(fd, w.headers[w.next:w.count])
		w.next += n
		return w.errno != unix.EAGAIN
	}
	w.try = func(fd uintptr) { w.wait(fd) }
	return w
}

// Send writes the trains in order, waiting while the socket's buffer is full.
// It returns how many datagrams the host refused, as when it has no route or
// they exceed the link's MTU.
func (w *Sender) Send(trains []Train) (failed int) {
	w.failed = 0
	for i := range trains {
		t := &trains[i]
		if len(t.Data) <= t.Stride || w.socket.segmenting.Load() {
			w.stage(*t, 0)
			continue
		}
		for datagram := range t.Datagrams() {
			w.stage(t.with(datagram, len(datagram)), 0)
		}
	}
	w.flush()
	return w.failed
}

// SendHops writes one datagram that routers discard after so many hops.
func (w *Sender) SendHops(datagram []byte, to netip.AddrPort, hops uint8) {
	w.stage(Train{Endpoint: to, Data: datagram, Stride: len(datagram)}, hops)
	w.flush()
}

func (w *Sender) stage(t Train, hops uint8) {
	b := w.socket.bindingOf(&t)
	if b == nil {
		w.fail(&t)
		return
	}
	if b != w.binding || w.count == sendBatch {
		w.flush()
		w.binding = b
	}
	var (
		e          = &w.envelopes[w.count]
		value      []byte
		controlLen int
	)
	switch {
	case len(t.Data) > t.Stride:
		value, controlLen = e.putControl(0, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 2)
		binary.NativeEndian.PutUint16(value, uint16(t.Stride))
	case hops > 0 && b.addr.Is4():
		value, controlLen = e.putControl(0, unix.IPPROTO_IP, unix.IP_TTL, 4)
		binary.NativeEndian.PutUint32(value, uint32(hops))
	case hops > 0:
		value, controlLen = e.putControl(0, unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT, 4)
		binary.NativeEndian.PutUint32(value, uint32(hops))
	}
	switch {
	case t.Local == Local{Port: t.Local.Port}:
	case b.addr.Is4():
		value, controlLen = e.putControl(controlLen, unix.IPPROTO_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo)
		putLocal(value, t.Local)
	default:
		value, controlLen = e.putControl(controlLen, unix.IPPROTO_IPV6, unix.IPV6_PKTINFO, unix.SizeofInet6Pktinfo)
		putLocal(value, t.Local)
	}
	e.setEndpoint(t.Endpoint)
	e.wrap(&w.headers[w.count], t.Data, controlLen)
	w.staged[w.count] = t
	w.count++
}

func (w *Sender) flush() {
	for w.next = 0; w.next < w.count; {
		err := w.binding.conn.Control(w.try)
		if err == nil && w.errno == unix.EAGAIN {
			w.socket.poller.Stall(func() { err = w.binding.conn.Write(w.wait) })
		}
		if err == nil && w.errno == 0 {
			continue
		}
		t := &w.staged[w.next]
		w.next++
		// EIO is how the kernel refuses a train on a device that cannot checksum.
		if err == nil && w.errno == unix.EIO && len(t.Data) > t.Stride {
			w.socket.stopSegmenting(w.errno)
			w.failed += w.socket.NewSender().Send([]Train{*t})
		} else {
			w.fail(t)
		}
	}
	w.count = 0
}

func (w *Sender) fail(t *Train) { w.failed += (len(t.Data) + t.Stride - 1) / t.Stride }
