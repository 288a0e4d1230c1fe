//go:build !linux

package platform

import (
	"errors"
	"syscall"
)

// BindToInterface refuses every socket, since only Linux has a tunnel interface.
func BindToInterface(string) func(network, address string, socket syscall.RawConn) error {
	return func(string, string, syscall.RawConn) error { return errors.ErrUnsupported }
}
