package client

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/trust"
)

// Members lists the keys that a managed network has heard of.
func (c *Client) Members(ctx context.Context) ([]api.Member, error) {
	return call[[]api.Member](ctx, c, http.MethodGet, "/api/members", nil)
}

// Roster returns all that the node knows of its managed network. It needs the control socket.
func (c *Client) Roster(ctx context.Context) (trust.Snapshot, error) {
	return call[trust.Snapshot](ctx, c, http.MethodGet, "/api/roster", nil)
}

// Submit puts an admin's signed statement into effect. It needs the control socket.
func (c *Client) Submit(ctx context.Context, statement []byte) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/api/roster", json.RawMessage(statement))
	return err
}

// Entrances returns addresses at which a newcomer is likely to find a member.
func (c *Client) Entrances(ctx context.Context) ([]string, error) {
	return call[[]string](ctx, c, http.MethodGet, "/api/entrances", nil)
}
