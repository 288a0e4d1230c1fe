package tun

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// burst makes burstSize reads in two system calls. A TUN device has no
// recvmmsg, but Linux's io_submit carries out reads of a non-blocking
// descriptor at once and in order. Unlike io_uring, containers allow it.
type burst struct {
	context uintptr // 0 until the first read
	refused bool    // by a kernel built without it, or out of contexts
	frames  []byte

	requests [burstSize]iocb
	pointers [burstSize]*iocb
	events   [burstSize]ioEvent
}

// iocb is the kernel's struct iocb. The opcode 0 is a read.
type iocb struct {
	data           uint64
	_              [2]uint32
	_              [2]uint16 // the opcode and the priority
	fd             uint32
	buffer, length uint64
	_              [3]uint64
}

// ioEvent is the kernel's struct io_event.
type ioEvent struct {
	data, _   uint64
	result, _ int64
}

// read reports whether it made the reads. If not, it has taken no packet.
func (b *burst) read(fd uintptr) bool {
	if b.refused || b.context == 0 && !b.open(fd) {
		return false
	}
	count, _, errno := unix.RawSyscall(unix.SYS_IO_SUBMIT, b.context, burstSize, uintptr(unsafe.Pointer(&b.pointers))) //nolint:gosec // a system call's argument
	if errno == 0 {
		count, _, errno = unix.RawSyscall6(unix.SYS_IO_GETEVENTS, b.context, 0, count, uintptr(unsafe.Pointer(&b.events)), 0, 0) //nolint:gosec // a system call's argument
	}
	if b.refused = errno != 0; b.refused {
		return false
	}
	for i := count; i < burstSize; i++ {
		b.events[i] = ioEvent{result: -int64(unix.EINTR)} // not submitted, for want of memory
	}
	return true
}

func (b *burst) open(fd uintptr) bool {
	_, _, errno := unix.Syscall(unix.SYS_IO_SETUP, burstSize, uintptr(unsafe.Pointer(&b.context)), 0) //nolint:gosec // a system call's argument
	if b.refused = errno != 0; b.refused {
		return false
	}
	b.frames = make([]byte, burstSize*maxFrame)
	for i := range b.requests {
		at := i * maxFrame
		address := uintptr(unsafe.Pointer(&b.frames[at])) //nolint:gosec // frames is on the heap, and lives as long as the requests
		b.requests[i] = iocb{data: uint64(at), fd: uint32(fd), buffer: uint64(address), length: maxFrame}
		b.pointers[i] = &b.requests[i]
	}
	return true
}

// result returns the outcome of the i-th read.
func (b *burst) result(i int) (frame []byte, errno unix.Errno) {
	e := &b.events[i]
	if e.result < 0 {
		return nil, unix.Errno(-e.result)
	}
	return b.frames[e.data:][:min(e.result, maxFrame)], 0
}

func (b *burst) close() {
	if b.context != 0 {
		_, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, b.context, 0, 0)
	}
}
