package client

import (
	"context"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
)

// Settings returns the daemon's settings, and whether its node is up. Like the
// three calls that change those, it needs the control socket or the operator's.
func (c *Client) Settings(ctx context.Context) (types.Settings, error) {
	return get[types.Settings](ctx, c, "/api/settings")
}

// ChangeSettings returns once the change is in effect and stored. After an error nothing has changed.
func (c *Client) ChangeSettings(ctx context.Context, change types.SettingsChange) (types.Settings, error) {
	return call[types.Settings](ctx, c, http.MethodPatch, "/api/settings", change)
}

// Up has a node that is down begin to connect. Settings shows how far it has come.
func (c *Client) Up(ctx context.Context) error { return c.do(ctx, http.MethodPost, "/api/up", nil) }

// Down has the node begin to disconnect, and stay so until Up. Settings shows how far it has come.
func (c *Client) Down(ctx context.Context) error { return c.do(ctx, http.MethodPost, "/api/down", nil) }
