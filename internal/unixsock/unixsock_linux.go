package unixsock

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// maxPath is the longest path that a socket address holds.
const maxPath = 107

// viaShortPath calls use with a name for path that fits a socket address.
func viaShortPath[T any](path string, use func(short string) (T, error)) (T, error) {
	if len(path) <= maxPath {
		return use(path)
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		var none T
		return none, err
	}
	defer func() { _ = folder.Close() }()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(path)))
}

// listenConfig has the file take its mode from the socket, so it is never wider, even briefly.
func listenConfig(mode fs.FileMode) net.ListenConfig {
	return net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var err error
		return errors.Join(raw.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), uint32(mode)) }), err)
	}}
}

func refused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }
