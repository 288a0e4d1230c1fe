package client

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/mudler/edgevpn/api/types"
)

// upgradeTimeout is how long the daemon may take to accept a connection to its mesh.
const upgradeTimeout = 10 * time.Second

// Mesh opens a connection to the daemon's services, files and exits, as services.NewRemote needs. The client must be
// one for the control socket.
func (c *Client) Mesh(ctx context.Context) (net.Conn, error) {
	if c.socket == "" {
		return nil, errors.New("only the control socket lends the mesh: give its unix:// address to WithHost")
	}
	ctx, cancel := context.WithTimeout(ctx, upgradeTimeout)
	defer cancel()
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	buffered := bufio.NewReader(conn)
	err = c.upgrade(ctx, conn, buffered)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return bufferedConn{conn, buffered}, nil
}

func (c *Client) upgrade(ctx context.Context, w io.Writer, r *bufio.Reader) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+"/api/mesh", nil)
	if err != nil {
		return err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", types.MeshProtocol)
	if err := request.Write(w); err != nil {
		return err
	}
	response, err := http.ReadResponse(r, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	return refusal(response)
}

// bufferedConn keeps the bytes that arrived together with the HTTP answer.
type bufferedConn struct {
	net.Conn
	buffered *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.buffered.Read(p) }
