package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	gorilla "github.com/gorilla/websocket"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/internal/platform"
)

const webSocketHandshake = 15 * time.Second

// markedWebSocket is libp2p's transport with a Dial of its own, since that one takes no dialler.
type markedWebSocket struct {
	*websocket.WebsocketTransport
	upgrader  transport.Upgrader
	resources network.ResourceManager
}

func (t *markedWebSocket) Dial(ctx context.Context, addr ma.Multiaddr, p peer.ID) (transport.CapableConn, error) {
	scope, err := t.resources.OpenConnection(network.DirOutbound, true, addr)
	if err != nil {
		return nil, err
	}
	conn, err := dialWebSocket(ctx, addr)
	if err != nil {
		scope.Done()
		return nil, err
	}
	return t.upgrader.Upgrade(ctx, t, conn, network.DirOutbound, p, scope)
}

func dialWebSocket(ctx context.Context, addr ma.Multiaddr) (*webSocketConn, error) {
	endpoint, resolved := Endpoint(addr)
	if !resolved {
		return nil, fmt.Errorf("%s names no IP address and port", addr)
	}
	scheme, name := "ws://", ""
	for _, part := range addr {
		switch part.Code() {
		case ma.P_TLS, ma.P_WSS:
			scheme = "wss://"
		case ma.P_SNI:
			name = part.Value()
		}
	}
	server := net.JoinHostPort(cmp.Or(name, endpoint.Addr().String()), strconv.Itoa(int(endpoint.Port())))
	dialer := gorilla.Dialer{
		HandshakeTimeout: webSocketHandshake, Proxy: http.ProxyFromEnvironment,
		NetDialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if address == server { // and not a proxy
				address = endpoint.String()
			}
			return platform.MarkedDialer().DialContext(ctx, network, address)
		},
	}
	socket, _, err := dialer.DialContext(ctx, scheme+server, nil) //nolint:bodyclose // the body is the library's to close
	if err != nil {
		return nil, err
	}
	local, _ := netip.ParseAddrPort(socket.LocalAddr().String())
	return &webSocketConn{Conn: socket, local: Addr(WebSocket, local), remote: addr}, nil
}

// webSocketConn is a stream of bytes in binary messages.
type webSocketConn struct {
	*gorilla.Conn
	local, remote ma.Multiaddr

	reading sync.Mutex
	message io.Reader // nil between messages
	writing sync.Mutex
}

func (c *webSocketConn) LocalMultiaddr() ma.Multiaddr  { return c.local }
func (c *webSocketConn) RemoteMultiaddr() ma.Multiaddr { return c.remote }

func (c *webSocketConn) Read(p []byte) (n int, err error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	for n == 0 && err == nil && len(p) > 0 {
		if c.message == nil {
			if _, c.message, err = c.NextReader(); gorilla.IsCloseError(err, gorilla.CloseNormalClosure, gorilla.CloseNoStatusReceived) {
				err = io.EOF
			}
		} else if n, err = c.message.Read(p); errors.Is(err, io.EOF) {
			c.message, err = nil, nil
		}
	}
	return n, err
}

func (c *webSocketConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.WriteMessage(gorilla.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *webSocketConn) SetWriteDeadline(t time.Time) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.Conn.SetWriteDeadline(t)
}

func (c *webSocketConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}
