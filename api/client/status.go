package client

import (
	"context"
	"net/http"

	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/node"
)

// Status returns the node's addresses, peers and warnings.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return call[api.Status](ctx, c, http.MethodGet, "/api/status", nil)
}

// Ping has the node ping a member, given by name, address or peer ID, inside the tunnel.
func (c *Client) Ping(ctx context.Context, member string) (api.Pong, error) {
	return call[api.Pong](ctx, c, http.MethodPost, route("/api/ping", member), nil)
}

// Netcheck has the node examine its own connectivity.
func (c *Client) Netcheck(ctx context.Context) (node.Netcheck, error) {
	return call[node.Netcheck](ctx, c, http.MethodPost, "/api/netcheck", nil)
}
