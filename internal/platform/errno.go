package platform

import (
	"cmp"
	"errors"
	"syscall"
)

// winsock holds the numbers that sockets fail with on Windows, where the constants of package syscall match none.
var winsock = map[syscall.Errno]syscall.Errno{
	10013: syscall.EADDRINUSE, // WSAEACCES: no port needs privileges, so it is reserved or held exclusively
	10047: syscall.EAFNOSUPPORT,
	10048: syscall.EADDRINUSE,
	10051: syscall.ENETUNREACH,
	10060: syscall.ETIMEDOUT,
	10061: syscall.ECONNREFUSED,
	10065: syscall.EHOSTUNREACH,
}

// Errno returns why a call on a socket failed, as the same constant on every system, or 0 if it was not the system's refusal.
func Errno(err error) syscall.Errno {
	errno, _ := errors.AsType[syscall.Errno](err)
	return cmp.Or(winsock[errno], errno)
}
