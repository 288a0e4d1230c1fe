//go:build !linux

// Package tcpowner tells which user is at the other end of a TCP connection within the host.
package tcpowner

import (
	"errors"
	"net/netip"
)

// Lookup fails: only Linux is asked.
func Lookup(_, _ netip.AddrPort) (uid int, err error) {
	return 0, errors.New("this system does not name the caller")
}
