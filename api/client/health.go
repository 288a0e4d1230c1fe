package client

import (
	"context"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
)

// Live returns an error if the node needs a restart.
func (c *Client) Live(ctx context.Context) error {
	_, err := call[types.Health](ctx, c, http.MethodGet, "/healthz", nil)
	return err
}

// Ready returns an error unless the node is live and has its address.
func (c *Client) Ready(ctx context.Context) error {
	_, err := call[types.Health](ctx, c, http.MethodGet, "/readyz", nil)
	return err
}
