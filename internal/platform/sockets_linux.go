package platform

import (
	"cmp"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform/tcpowner"
)

// mark, in the bits of markMask, is the firewall mark that keeps a packet out of the tunnel.
// docs/internals/marks.md says who uses the other bits, and the other values of these.
const mark, markMask = BypassMark, 0x70

type linuxSockets struct{}

// HostSockets returns those of Linux.
func HostSockets() Sockets { return linuxSockets{} }

func (linuxSockets) Apply(socket syscall.RawConn, want SocketOptions) error {
	var refusal error
	err := socket.Control(func(fd uintptr) {
		if want.Marked { // a process that may not set marks may not set routes either, so a refusal is no error
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, mark)
		}
		if want.Interface != "" {
			refusal = unix.BindToDevice(int(fd), want.Interface)
		}
	})
	return cmp.Or(err, refusal)
}

func (linuxSockets) Owner(client, server netip.AddrPort) (uid int, err error) {
	return tcpowner.Lookup(client, server)
}
