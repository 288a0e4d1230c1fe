//go:build linux

package udp

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mmsghdr is the kernel's struct mmsghdr.
type mmsghdr struct {
	unix.Msghdr
	length uint32
}

// envelope is the memory that one mmsghdr points to.
type envelope struct {
	iovec   unix.Iovec
	control [controlSpace]byte
	name    [unix.SizeofSockaddrInet6]byte
}

// wrap points h at the envelope, and the envelope at data.
func (e *envelope) wrap(h *mmsghdr, data []byte, controlLen int) {
	e.iovec.Base = unsafe.SliceData(data)
	e.iovec.SetLen(len(data))
	h.Name, h.Namelen = &e.name[0], uint32(len(e.name))
	h.Iov, h.Control = &e.iovec, &e.control[0]
	h.SetIovlen(1)
	h.SetControllen(controlLen)
}

func (e *envelope) setEndpoint(to netip.AddrPort) {
	clear(e.name[:])
	binary.BigEndian.PutUint16(e.name[2:], to.Port())
	if addr := to.Addr(); addr.Is4() {
		binary.NativeEndian.PutUint16(e.name[:], unix.AF_INET)
		*(*[4]byte)(e.name[4:]) = addr.As4()
	} else {
		binary.NativeEndian.PutUint16(e.name[:], unix.AF_INET6)
		*(*[16]byte)(e.name[8:]) = addr.As16()
	}
}

func (e *envelope) endpoint() netip.AddrPort {
	port := binary.BigEndian.Uint16(e.name[2:])
	if binary.NativeEndian.Uint16(e.name[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(e.name[4:])), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(e.name[8:])), port)
}

// putControl writes the header of a lone control message with size bytes of
// data, and returns that data and the length of the whole.
func (e *envelope) putControl(level, kind int32, size int) (data []byte, controlLen int) {
	h := (*unix.Cmsghdr)(unsafe.Pointer(&e.control[0])) //nolint:gosec // the kernel's layout; control follows a pointer, so it is aligned
	h.Level, h.Type = level, kind
	h.SetLen(unix.CmsgLen(size))
	return e.control[unix.CmsgLen(0):], unix.CmsgSpace(size)
}

// groStride finds the length of the datagrams that the kernel coalesced, or 0.
func groStride(control []byte) int {
	for len(control) > 0 {
		h, data, rest, err := unix.ParseOneSocketControlMessage(control)
		if err != nil {
			break
		}
		if h.Level == unix.IPPROTO_UDP && h.Type == unix.UDP_GRO {
			return int(binary.NativeEndian.Uint32(data))
		}
		control = rest
	}
	return 0
}

// mmsg calls recvmmsg or sendmmsg. The socket never blocks, so the call skips
// the scheduler, which would otherwise wake a thread to stand in for this one.
func mmsg(trap, fd uintptr, headers []mmsghdr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)), 0, 0, 0) //nolint:gosec // a system call's argument
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
