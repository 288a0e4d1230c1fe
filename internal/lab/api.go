package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/unixsock"
)

// StateFiles returns the files of the daemon's state directory whose names fit
// a pattern, such as "*.db".
func (d *Daemon) StateFiles(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(d.StateDir, "*", "*", pattern))
	if err != nil {
		d.Host.lab.t.Errorf("lab: %v", err)
	}
	return paths
}

// dialControl connects to the control socket of the daemon's own process,
// which may share its state directory with others.
func (d *Daemon) dialControl(ctx context.Context, _, _ string) (net.Conn, error) {
	for _, path := range d.StateFiles("control.sock") {
		conn, err := unixsock.Dial(ctx, path)
		if err != nil {
			continue // an earlier run left it
		}
		if listenerPID(conn) == d.PID() {
			return conn, nil
		}
		_ = conn.Close()
	}
	return nil, fmt.Errorf("process %d has no control socket in %s", d.PID(), d.StateDir)
}

// listenerPID returns the process at the other end of a Unix socket, or 0.
func listenerPID(conn net.Conn) (pid int) {
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return 0
	}
	if raw, err := unixConn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// Stream sends a request to the daemon's control socket and returns the body
// of its answer, which the caller closes. Any status but 200 is an error. It is
// safe on any goroutine.
func (d *Daemon) Stream(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Transport{DialContext: d.dialControl, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	problem, _ := io.ReadAll(response.Body) // the status alone will do
	return nil, fmt.Errorf("%s %.200s: %s: %s", method, path, response.Status, problem)
}

// Request is Stream for an answer that ends within Patience. It costs far less
// than a command, so it suits polling.
func (d *Daemon) Request(method, path, body string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	answer, err := d.Stream(ctx, method, path, body)
	if err != nil {
		return "", err
	}
	defer answer.Close()
	text, err := io.ReadAll(answer)
	return string(text), err
}
