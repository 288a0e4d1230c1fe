// Package unixsock listens on and dials Unix sockets, however long their paths.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
)

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return viaShortPath(path, func(short string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", short)
	})
}

// Listen makes a socket at path with that mode, and removes it on Close. It
// replaces a socket that a dead process left, but no other file.
func Listen(ctx context.Context, path string, mode fs.FileMode) (net.Listener, error) {
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	config := listenConfig(mode)
	l, err := viaShortPath(path, func(short string) (net.Listener, error) { return config.Listen(ctx, "unix", short) })
	if err != nil {
		return nil, err
	}
	if l, ok := l.(*net.UnixListener); ok {
		l.SetUnlinkOnClose(false) // it would use the short path, which has lapsed
	}
	owned := &listener{l, path}
	if runtime.GOOS == "windows" { // where the socket has the access list of its directory, and no mode
		return owned, nil
	}
	if err := os.Chmod(path, mode); err != nil { // undo the umask
		return nil, errors.Join(err, owned.Close())
	}
	return owned, nil
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	conn, err := Dial(ctx, path)
	if err == nil {
		_ = conn.Close()
		return fmt.Errorf("another process is listening on %s", path)
	} else if !refused(err) {
		return err
	}
	return os.Remove(path)
}

type listener struct {
	net.Listener
	path string
}

func (l *listener) Close() error {
	if err := l.Listener.Close(); err != nil {
		return err
	}
	if err := os.Remove(l.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
