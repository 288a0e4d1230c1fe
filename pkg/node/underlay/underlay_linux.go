package underlay

import (
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Control marks a socket, and fits net.Dialer. A process that may not set marks
// may not set routes either, so a refusal is no error.
func Control(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, Mark) })
}

// diverted reports whether an exit node takes the host's unmarked packets.
func diverted() bool {
	rules, _ := netlink.RuleList(netlink.FAMILY_V4)
	return slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Priority == ExitPriority && r.Mark == Mark })
}
