package platform

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/mudler/edgevpn/internal/unixsock"
)

// OperatorSocket returns where the daemon with that state directory serves its operator.
func OperatorSocket(stateDir string) (string, error) {
	instance, isService := InstanceOf(stateDir)
	runDir := "/run" // where the unit has its RuntimeDirectory
	switch {
	case This == MacOS:
		runDir = "/var/run"
	case This != Linux:
		return "", This.NeedsLinux("naming an operator", This.Root())
	}
	if !isService {
		return "", fmt.Errorf("only a daemon that has its state in %s, or in an instance's directory, can have an operator: install it with `sudo edgevpn up`", SystemStateDir)
	}
	return filepath.Join(string(folderOf(filepath.Join(runDir, mainName), instance)), "operator.sock"), nil
}

// LookUpUser returns the ID of the user with that name or number.
func LookUpUser(ctx context.Context, name string) (uid int, err error) {
	unknown := fmt.Errorf("this host has no user %.32q: give a login name, as `id -un` prints it", name)
	if !regexp.MustCompile(`^[\pL\d_][\pL\d_.@$\\ -]{0,255}$`).MatchString(name) {
		return 0, unknown
	}
	if found, err := user.Lookup(name); err == nil {
		return strconv.Atoi(found.Uid)
	}
	// A static program reads only /etc/passwd, and so misses the users of a directory service.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "id", "-u", "--", name).Output()
	if err != nil {
		return 0, unknown
	}
	return strconv.Atoi(strings.TrimSpace(string(out)))
}

// ListenForUser opens a Unix socket that accepts that user's connections, and closes all others.
// The socket cannot be given to the user instead, since the service may not change a file's owner.
func ListenForUser(ctx context.Context, path string, uid int) (net.Listener, error) {
	if err := makePublicDir(filepath.Dir(path)); err != nil {
		return nil, err
	}
	l, err := unixsock.Listen(ctx, path, 0o666)
	if err != nil {
		return nil, err
	}
	return userListener{l, uid}, nil
}

type userListener struct {
	net.Listener
	uid int
}

func (l userListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if uid, err := callerOf(conn); err == nil && uid == l.uid {
			return conn, nil
		}
		_ = conn.Close()
	}
}

// callerOf asks the kernel which user has connected to a Unix socket.
func callerOf(conn net.Conn) (uid int, err error) {
	socket, isUnix := conn.(*net.UnixConn)
	if !isUnix {
		return 0, errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var asked error
	err = raw.Control(func(fd uintptr) { uid, asked = peerUser(fd) })
	return uid, errors.Join(err, asked)
}
