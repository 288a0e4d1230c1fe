package client

import (
	"context"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
)

// Certificates describes the network's certificate authority, and the node's certificates.
func (c *Client) Certificates(ctx context.Context) (types.Certificates, error) {
	return get[types.Certificates](ctx, c, "/api/ca")
}

// NeedRoot is Certificates, after an admin's node has made a root if there was none.
func (c *Client) NeedRoot(ctx context.Context) (types.Certificates, error) {
	return call[types.Certificates](ctx, c, http.MethodPost, "/api/ca/root", nil)
}

// RotateRoot has an admin's node replace the root. It needs the control socket.
func (c *Client) RotateRoot(ctx context.Context) (types.Certificates, error) {
	return call[types.Certificates](ctx, c, http.MethodPost, "/api/ca/rotate", nil)
}

// AddACMEName has the node keep a certificate for a name in a real domain, unless the answer has
// terms to agree to first. Certificates shows how the order goes. It needs the control socket.
func (c *Client) AddACMEName(ctx context.Context, wanted types.NewACMEName) (types.ACMEAnswer, error) {
	return call[types.ACMEAnswer](ctx, c, http.MethodPost, "/api/ca/acme", wanted)
}

// RemoveACMEName ends that. It needs the control socket.
func (c *Client) RemoveACMEName(ctx context.Context, name string) error {
	return c.do(ctx, http.MethodDelete, route("/api/ca/acme", name), nil)
}
