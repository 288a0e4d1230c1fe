package client

import (
	"context"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
)

// Status returns the node's addresses, peers and warnings.
func (c *Client) Status(ctx context.Context) (types.Status, error) {
	return get[types.Status](ctx, c, "/api/status")
}

// Ping has the node ping a member, given by name, address or peer ID, inside the tunnel.
func (c *Client) Ping(ctx context.Context, member string) (types.Pong, error) {
	return call[types.Pong](ctx, c, http.MethodPost, route("/api/ping", member), nil)
}

// Netcheck has the node examine its own connectivity.
func (c *Client) Netcheck(ctx context.Context) (types.Netcheck, error) {
	return call[types.Netcheck](ctx, c, http.MethodPost, "/api/netcheck", nil)
}
