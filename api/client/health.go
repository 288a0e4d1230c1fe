package client

import (
	"context"
	"net/http"
)

// Live returns an error if the node needs a restart.
func (c *Client) Live(ctx context.Context) error {
	return c.do(ctx, http.MethodGet, "/healthz", nil)
}

// Ready returns an error unless the node is live and has its address.
func (c *Client) Ready(ctx context.Context) error {
	return c.do(ctx, http.MethodGet, "/readyz", nil)
}
