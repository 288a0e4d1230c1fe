package tun

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const (
	// readBatch is about the most packets read between two calls of Sink.Flush.
	readBatch = 128
	// After streak lone packets in a row, the system call is most of what each
	// costs, and they are read burstSize at a time. Super-packets are not: one
	// buffer for them all stays in the processor's cache.
	streak    = 4
	burstSize = 16
)

type rawQueue struct {
	raw   syscall.RawConn
	plain bool // no virtio header comes before a packet
}

// Serve implements Queue.
func (q rawQueue) Serve(sink Sink) error {
	r := &reader{sink: sink, plain: q.plain, frame: make([]byte, maxFrame)}
	defer r.burst.close()
	drain := r.drain
	for r.err == nil {
		if err := q.raw.Read(drain); err != nil {
			return err
		}
	}
	return r.err
}

// reader, like the writer, makes raw system calls. The descriptor never blocks,
// and an ordinary call would have the scheduler wake a thread to stand in.
type reader struct {
	sink   Sink
	plain  bool
	frame  []byte
	packet packet.Packet
	burst  burst
	lone   int // packets since the last super-packet, or since the queue was empty
	err    error
}

// drain reads a batch, and reports whether there is no need to wait for more.
func (r *reader) drain(fd uintptr) bool {
	defer r.sink.Flush()
	for count := 0; count < readBatch; {
		var errno unix.Errno
		if r.lone >= streak && r.burst.read(fd) {
			errno, count = r.takeBurst(), count+burstSize
		} else {
			errno, count = r.readOne(fd), count+1
		}
		switch errno {
		case 0:
			if count == 1 && r.lone == 1 { // most likely the only one, which need not wait for the read that shows it
				r.sink.Flush()
			}
		case unix.EINTR:
		case unix.EAGAIN:
			r.lone = 0
			return false
		default:
			r.err = errno
			return true
		}
	}
	return true
}

func (r *reader) readOne(fd uintptr) unix.Errno {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&r.frame[0])), maxFrame) //nolint:gosec // a system call's argument
	if errno == 0 {
		r.take(r.frame[:min(n, maxFrame)])
	}
	return errno
}

// takeBurst returns the last read's error. A read may succeed after one that
// found the queue empty.
func (r *reader) takeBurst() (errno unix.Errno) {
	for i := range burstSize {
		var frame []byte
		if frame, errno = r.burst.result(i); errno == 0 {
			r.take(frame)
		}
	}
	return errno
}

func (r *reader) take(frame []byte) {
	if r.plain && !r.packet.Parse(frame) || !r.plain && !parseFrame(&r.packet, frame) {
		r.sink.Unreadable()
		return
	}
	if r.lone++; r.packet.SegmentSize > 0 {
		r.lone = 0
	}
	r.sink.Packet(&r.packet)
}
