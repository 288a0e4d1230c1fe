package platform

import (
	"cmp"
	"syscall"
)

// BindToInterface returns a Control for net.Dialer and net.ListenConfig whose
// sockets send and receive on the named interface alone, whatever the routes say.
func BindToInterface(name string) func(network, address string, socket syscall.RawConn) error {
	return func(_, _ string, socket syscall.RawConn) error {
		var refusal error
		err := socket.Control(func(fd uintptr) { refusal = syscall.BindToDevice(int(fd), name) })
		return cmp.Or(err, refusal)
	}
}
