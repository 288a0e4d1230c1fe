package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/mudler/edgevpn/api/types"
)

// Members lists the keys that a managed network has heard of.
func (c *Client) Members(ctx context.Context) ([]types.Member, error) {
	return get[[]types.Member](ctx, c, "/api/members")
}

// Claims lists what each member and device calls itself, and what it holds.
func (c *Client) Claims(ctx context.Context) ([]types.Claims, error) {
	return get[[]types.Claims](ctx, c, "/api/claims")
}

// WhoIs returns the member with an overlay address, which may have a port, or with a name or an ID.
func (c *Client) WhoIs(ctx context.Context, address string) (types.Identity, error) {
	return get[types.Identity](ctx, c, "/api/whois/"+url.PathEscape(address))
}

// Roster returns all that the node knows of its managed network, as the JSON of a trust.Snapshot.
// It needs the control socket.
func (c *Client) Roster(ctx context.Context) (json.RawMessage, error) {
	return get[json.RawMessage](ctx, c, "/api/roster")
}

// Submit puts an admin's signed statement into effect. It needs the control socket.
func (c *Client) Submit(ctx context.Context, statement []byte) error {
	return c.do(ctx, http.MethodPost, "/api/roster", json.RawMessage(statement))
}

// Login has the node ask for a membership with an ID token that is bound to its key. It needs the control socket.
func (c *Client) Login(ctx context.Context, idToken string) error {
	return c.do(ctx, http.MethodPost, "/api/login", idToken)
}

// InviteAddrs returns addresses at which a newcomer is likely to find a member.
func (c *Client) InviteAddrs(ctx context.Context) ([]string, error) {
	return get[[]string](ctx, c, "/api/entrances")
}
