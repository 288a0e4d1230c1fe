package tun

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/poller"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const (
	// About so many packets, or so many bytes, are the most read between two calls of Sink.Flush.
	readBatch  = 128
	batchBytes = 450 << 10
	// After streak lone packets in a row, the system call is most of what each
	// costs, and they are read burstSize at a time. Super-packets are not: one
	// buffer for them all stays in the processor's cache.
	streak    = 4
	burstSize = 16
)

type rawQueue struct {
	poller   *poller.Poller
	file     *poller.File
	plain    bool // no virtio header comes before a packet
	ethernet bool // an Ethernet header does
}

// Serve implements Queue.
func (q rawQueue) Serve(sink Sink) error {
	r := &reader{sink: sink, plain: q.plain, ethernet: q.ethernet, frame: make([]byte, maxFrame)}
	defer r.burst.close()
	return q.poller.Serve(q.file, r.drain)
}

// reader, like the writer, makes raw system calls. The descriptor never blocks,
// and an ordinary call would have the scheduler wake a thread to stand in.
type reader struct {
	sink     Sink
	plain    bool
	ethernet bool
	frame    []byte
	packet   packet.Packet
	burst    burst
	lone     int // packets since the last super-packet, or since the queue was empty
	bytes    int // in this batch
	flood    flood
	pauses   bool // before the next batch
}

// drain is a poller.Reader.
func (r *reader) drain(fd uintptr) (poller.Load, error) {
	defer r.sink.Flush()
	paused := r.pauses
	if r.bytes, r.pauses = 0, false; paused {
		pause()
	}
	for count := 0; count < readBatch && r.bytes < batchBytes; {
		var errno unix.Errno
		if r.lone >= streak && r.burst.read(fd) {
			errno, count = r.takeBurst(), count+burstSize
		} else {
			errno, count = r.readOne(fd), count+1
		}
		switch errno {
		case 0:
			if count == 1 && r.lone == 1 && !paused { // most likely the only one, which need not wait for the read that shows it
				r.sink.Flush()
			}
		case unix.EINTR:
		case unix.EAGAIN:
			r.lone = 0
			if r.pauses = r.flood.goesOn(paused); r.pauses {
				return poller.Backlog, nil
			}
			return poller.Drained(r.bytes), nil
		default:
			return poller.Light, errno
		}
	}
	return poller.Backlog, nil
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
	r.bytes += len(frame)
	if r.ethernet {
		if frame = withoutEthernet(frame, r.plain); frame == nil {
			return
		}
	}
	if r.plain && !r.packet.Parse(frame) || !r.plain && !parseFrame(&r.packet, frame) {
		r.sink.Unreadable()
		return
	}
	if r.lone++; r.packet.SegmentSize > 0 {
		r.lone = 0
	}
	if isSmallUDP(&r.packet) {
		r.flood.note(time.Now)
	}
	r.sink.Packet(&r.packet)
}
