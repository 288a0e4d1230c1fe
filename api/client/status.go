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

// Diagnose has the node try a port, given as in "db:22" or "[fd00::7]:53/udp", and name what is in the way.
func (c *Client) Diagnose(ctx context.Context, target string) (types.Diagnosis, error) {
	return call[types.Diagnosis](ctx, c, http.MethodPost, route("/api/diagnose", target), nil)
}

// Netcheck has the node examine its own connectivity.
func (c *Client) Netcheck(ctx context.Context) (types.Netcheck, error) {
	return call[types.Netcheck](ctx, c, http.MethodPost, "/api/netcheck", nil)
}

// Live returns an error if the node needs a restart.
func (c *Client) Live(ctx context.Context) error {
	return c.do(ctx, http.MethodGet, "/healthz", nil)
}

// Ready returns an error unless the node is live and has its address.
func (c *Client) Ready(ctx context.Context) error {
	return c.do(ctx, http.MethodGet, "/readyz", nil)
}
