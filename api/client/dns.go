package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
)

// DNS lists the names that live members publish.
func (c *Client) DNS(ctx context.Context) ([]types.DNSName, error) {
	return get[[]types.DNSName](ctx, c, "/api/dns")
}

// PublishName has the node publish a name or wildcard with exactly these records.
func (c *Client) PublishName(ctx context.Context, name string, records types.Records) error {
	return c.do(ctx, http.MethodPost, "/api/dns", types.DNSName{Regex: name, Records: records})
}

// WithdrawName removes a name that the node published.
func (c *Client) WithdrawName(ctx context.Context, name string) error {
	return c.do(ctx, http.MethodDelete, route("/api/dns", name), nil)
}

// Directory returns the live members' host names and published names.
func (c *Client) Directory(ctx context.Context) (types.Directory, error) {
	return get[types.Directory](ctx, c, "/api/directory")
}

// FollowDirectory calls take with the directory, now and after each change. It
// returns nil when ctx ends, and an error if the node stops first.
func (c *Client) FollowDirectory(ctx context.Context, take func(types.Directory)) error {
	answer, err := c.open(ctx, http.MethodGet, "/api/directory/changes", nil)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Close() }()
	for lines := json.NewDecoder(answer); ; {
		var d types.Directory
		if err := lines.Decode(&d); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("the daemon has stopped: %w", err)
		}
		take(d)
	}
}
