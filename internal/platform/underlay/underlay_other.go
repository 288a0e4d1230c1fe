//go:build !linux

package underlay

import (
	"net/netip"
	"syscall"
)

// Control does nothing, since only Linux routes into the tunnel.
func Control(_, _ string, _ syscall.RawConn) error { return nil }

// Diverted is false.
func Diverted() bool { return false }

func gateways() []netip.Addr { return nil }
