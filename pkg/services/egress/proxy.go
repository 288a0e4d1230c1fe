package egress

import (
	"bufio"
	"context"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/services"
)

// requestTimeout is how long a client may take to say what it wants.
const requestTimeout = 30 * time.Second

// DialFunc connects to a host:port. Its errors are shown to the client, and a *services.Refusal chooses the status.
type DialFunc func(ctx context.Context, target string) (services.Duplex, error)

type proxy struct {
	via      DialFunc
	password Password
	log      *zap.Logger
}

// Proxy serves HTTP, CONNECT and SOCKS5 clients on l until ctx ends, and reaches their targets through dial.
func Proxy(ctx context.Context, l *net.TCPListener, dial DialFunc, log *zap.Logger) {
	ProxyWithPassword(ctx, l, "", dial, log)
}

// ProxyWithPassword is Proxy for the clients that give the password.
func ProxyWithPassword(ctx context.Context, l *net.TCPListener, password Password, dial DialFunc, log *zap.Logger) {
	p := &proxy{via: dial, password: password, log: log}
	web := p.startHTTP(ctx, l.Addr())
	defer web.close()
	services.ServeTCP(ctx, l, log, func(ctx context.Context, conn *net.TCPConn) {
		c := &client{Conn: conn, tcp: conn, buffered: bufio.NewReader(conn), closed: make(chan struct{})}
		if conn.SetReadDeadline(time.Now().Add(requestTimeout)) != nil {
			return
		}
		// SOCKS starts with its version, and HTTP with a letter.
		switch first, err := c.buffered.Peek(1); {
		case err != nil:
		case first[0] <= socksVersion:
			p.serveSOCKS(ctx, c)
		default:
			web.serve(ctx, c)
		}
	})
}

func (p *proxy) dial(ctx context.Context, target string) (services.Duplex, error) {
	if err := checkTarget(target); err != nil {
		return nil, err
	}
	return p.via(ctx, target)
}

func (p *proxy) logFailure(ctx context.Context, target string, err error) {
	if ctx.Err() == nil {
		p.log.Warn("a request failed", zap.String("target", target), zap.Error(err))
	}
}

// client is a connection to the proxy whose first bytes have been looked at. It does not embed the *net.TCPConn,
// whose WriteTo would pass those bytes by.
type client struct {
	net.Conn
	tcp      *net.TCPConn
	buffered *bufio.Reader
	once     sync.Once
	closed   chan struct{}
}

func (c *client) Read(p []byte) (int, error) { return c.buffered.Read(p) }
func (c *client) CloseWrite() error          { return c.tcp.CloseWrite() }
func (c *client) SetLinger(sec int) error    { return c.tcp.SetLinger(sec) }

func (c *client) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.tcp.Close()
}

// tunnel joins the client to far for as long as both last.
func (c *client) tunnel(ctx context.Context, far services.Duplex) {
	_ = c.SetDeadline(time.Time{}) // fails only if c is closed, which Splice finds out
	services.Splice(ctx, c, far)
}
