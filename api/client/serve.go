package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/mudler/edgevpn/api/types"
)

// Sites lists the web services that the node serves. Like all calls for sites and forwards, it needs the control socket.
func (c *Client) Sites(ctx context.Context) ([]types.SiteStatus, error) {
	return get[[]types.SiteStatus](ctx, c, "/api/sites")
}

// AddSite has the node serve a site from now on, in place of any of that name.
func (c *Client) AddSite(ctx context.Context, s types.Site) (types.SiteStatus, error) {
	return call[types.SiteStatus](ctx, c, http.MethodPost, "/api/sites", s)
}

// RemoveSite ends the site with that name or URL, or for "" the one under the node's own name.
func (c *Client) RemoveSite(ctx context.Context, name string) error {
	return c.do(ctx, http.MethodDelete, "/api/sites?name="+url.QueryEscape(name), nil)
}

// Forwards lists the forwarded ports that the node keeps.
func (c *Client) Forwards(ctx context.Context) ([]types.ForwardStatus, error) {
	return get[[]types.ForwardStatus](ctx, c, "/api/forwards")
}

// AddForward has the node keep one end of a forwarded port.
func (c *Client) AddForward(ctx context.Context, f types.Forward) (types.ForwardStatus, error) {
	return call[types.ForwardStatus](ctx, c, http.MethodPost, "/api/forwards", f)
}

// RemoveForward ends a kept forward. The address may be "" if only one has that name.
func (c *Client) RemoveForward(ctx context.Context, name, address string) error {
	return c.do(ctx, http.MethodDelete, route("/api/forwards", name)+"?address="+url.QueryEscape(address), nil)
}
