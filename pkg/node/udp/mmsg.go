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

// putControl writes the header of a control message with size bytes of data, behind
// controlLen bytes of others. It returns that data, and the length of them all.
func (e *envelope) putControl(controlLen int, level, kind int32, size int) (data []byte, _ int) {
	h := (*unix.Cmsghdr)(unsafe.Pointer(&e.control[controlLen])) //nolint:gosec // the kernel's layout; control follows a pointer, so it is aligned
	h.Level, h.Type = level, kind
	h.SetLen(unix.CmsgLen(size))
	return e.control[controlLen+unix.CmsgLen(0):][:size], controlLen + unix.CmsgSpace(size)
}

// findControls returns the data of the messages that give a train's stride and its Local. Either may be nil.
func findControls(control []byte) (stride, local []byte) {
	for len(control) > 0 {
		h, data, rest, err := unix.ParseOneSocketControlMessage(control)
		switch {
		case err != nil:
			return stride, local
		case h.Level == unix.IPPROTO_UDP && (h.Type == unix.UDP_GRO || h.Type == unix.UDP_SEGMENT):
			stride = data
		case h.Level == unix.IPPROTO_IP && h.Type == unix.IP_PKTINFO, h.Level == unix.IPPROTO_IPV6 && h.Type == unix.IPV6_PKTINFO:
			local = data
		}
		control = rest
	}
	return stride, local
}

// parseLocal reads the kernel's struct in_pktinfo or in6_pktinfo.
func parseLocal(data []byte) Local {
	switch len(data) {
	case unix.SizeofInet4Pktinfo:
		return Local{Addr: netip.AddrFrom4([4]byte(data[4:])), Interface: int(binary.NativeEndian.Uint32(data))}
	case unix.SizeofInet6Pktinfo:
		return Local{Addr: netip.AddrFrom16([16]byte(data)), Interface: int(binary.NativeEndian.Uint32(data[16:]))}
	}
	return Local{}
}

// putLocal is the reverse of parseLocal.
func putLocal(data []byte, l Local) {
	clear(data)
	addr := l.Addr.As16()
	if len(data) == unix.SizeofInet4Pktinfo {
		binary.NativeEndian.PutUint32(data, uint32(l.Interface))
		copy(data[4:], addr[12:])
	} else {
		copy(data, addr[:])
		binary.NativeEndian.PutUint32(data[16:], uint32(l.Interface))
	}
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
