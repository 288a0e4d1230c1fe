package client

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
)

// Members lists the keys that a managed network has heard of.
func (c *Client) Members(ctx context.Context) ([]types.Member, error) {
	return call[[]types.Member](ctx, c, http.MethodGet, "/api/members", nil)
}

// Roster returns all that the node knows of its managed network, as the JSON of a trust.Snapshot.
// It needs the control socket.
func (c *Client) Roster(ctx context.Context) (json.RawMessage, error) {
	return call[json.RawMessage](ctx, c, http.MethodGet, "/api/roster", nil)
}

// Submit puts an admin's signed statement into effect. It needs the control socket.
func (c *Client) Submit(ctx context.Context, statement []byte) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/api/roster", json.RawMessage(statement))
	return err
}

// InviteAddrs returns addresses at which a newcomer is likely to find a member.
func (c *Client) InviteAddrs(ctx context.Context) ([]string, error) {
	return call[[]string](ctx, c, http.MethodGet, "/api/entrances", nil)
}
