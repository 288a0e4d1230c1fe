package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"

	"golang.org/x/net/netutil"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/unixsock"
)

const (
	// ControlSocket is the control socket's name in a node's state folder.
	ControlSocket = "control.sock"

	// maxConnections is how many clients a listener other than the control
	// socket serves at once. More wait their turn.
	maxConnections = 256
)

// Listener is a place where the API is served, with the rules that hold there.
type Listener struct {
	net.Listener
	control    bool
	operator   bool
	probesOnly bool
	bearer     string // if set, every request must carry it; if not, a write over TCP is judged by its user
	// hasSessions leaves writes to a Dashboard's own check, and lets a link elsewhere lead to its page.
	hasSessions bool
}

// Close stops listening. It may be called again.
func (l *Listener) Close() error {
	if err := l.Listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// Endpoint says where to serve the API besides the control socket.
type Endpoint struct {
	Address    string      // HOST:PORT, or unix://PATH
	Bearer     string      // needed on any TCP address but loopback
	SocketMode fs.FileMode // of a Unix socket
	ProbesOnly bool        // serve /healthz and /readyz, to anybody, and nothing else
}

// ListenControl opens the control socket, which only this user can reach.
func ListenControl(ctx context.Context, path string) (*Listener, error) {
	l, err := unixsock.Listen(ctx, path, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the control socket (%w): choose another --state-dir", err)
	}
	return &Listener{Listener: l, control: true}, nil
}

// Listen opens e. It refuses to serve beyond loopback without a bearer token.
func Listen(ctx context.Context, e Endpoint) (*Listener, error) {
	l, err := listen(ctx, e)
	if err != nil {
		return nil, fmt.Errorf("cannot serve the API on %q (%w): give a free HOST:PORT or unix://PATH", e.Address, err)
	}
	if tcp, ok := l.Addr().(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && e.Bearer == "" && !e.ProbesOnly {
		_ = l.Close()
		return nil, fmt.Errorf("the API on %q would be open to other hosts: listen on 127.0.0.1, or set a secret in --api-token (EDGEVPNAPITOKEN)", e.Address)
	}
	return &Listener{Listener: netutil.LimitListener(l, maxConnections), bearer: e.Bearer, probesOnly: e.ProbesOnly}, nil
}

func listen(ctx context.Context, e Endpoint) (net.Listener, error) {
	path, isUnix := strings.CutPrefix(e.Address, "unix://")
	if !isUnix {
		return new(net.ListenConfig).Listen(ctx, "tcp", e.Address)
	}
	if passed := platform.PassedListener(); passed != nil {
		return passed, nil
	}
	return unixsock.Listen(ctx, path, e.SocketMode)
}
