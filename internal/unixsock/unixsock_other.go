//go:build !linux

package unixsock

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"
)

const (
	// maxPath is the longest path that a socket address holds on macOS.
	maxPath = 103
	// windowsRefused is WSAECONNREFUSED.
	windowsRefused = syscall.Errno(10061)
)

// viaShortPath has no other name for a path to offer.
func viaShortPath[T any](path string, use func(short string) (T, error)) (none T, _ error) {
	if len(path) > maxPath {
		return none, fmt.Errorf("%s is too long for a socket: choose a shorter --state-dir", path)
	}
	return use(path)
}

// listenConfig cannot set the mode beforehand. Until Listen has, the directory guards the socket.
func listenConfig(fs.FileMode) net.ListenConfig { return net.ListenConfig{} }

func refused(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, windowsRefused)
}
