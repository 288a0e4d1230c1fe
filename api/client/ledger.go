package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/mudler/edgevpn/api/types"
)

// Get returns the JSON text stored under a key, or "" if there is none.
func (c *Client) Get(ctx context.Context, bucket, key string) (types.Data, error) {
	return get[types.Data](ctx, c, route("/api/ledger", bucket, key))
}

// Bucket returns a bucket's values by key, or nil if it has none.
func (c *Client) Bucket(ctx context.Context, bucket string) (map[string]types.Data, error) {
	return get[map[string]types.Data](ctx, c, route("/api/ledger", bucket))
}

// Set stores JSON text under a key. When it returns, the write is on the node's disk.
func (c *Client) Set(ctx context.Context, bucket, key string, value types.Data) error {
	return c.do(ctx, http.MethodPut, route("/api/ledger", bucket, key), json.RawMessage(value))
}

// Remove deletes a key.
func (c *Client) Remove(ctx context.Context, bucket, key string) error {
	return c.do(ctx, http.MethodDelete, route("/api/ledger", bucket, key), nil)
}

// Release gives up the node's claim on a key, also one that is in conflict.
func (c *Client) Release(ctx context.Context, bucket, key string) error {
	return c.do(ctx, http.MethodPost, route("/api/release", bucket, key), nil)
}

// Why says who owns a key, and which writes to it were refused.
func (c *Client) Why(ctx context.Context, bucket, key string) (types.Explanation, error) {
	return get[types.Explanation](ctx, c, route("/api/why", bucket, key))
}

// Verify has the node check every stored signature.
func (c *Client) Verify(ctx context.Context) (types.Verification, error) {
	return call[types.Verification](ctx, c, http.MethodPost, "/api/verify", nil)
}

// Entries lists the entries of the buckets, or of all if none is named.
func (c *Client) Entries(ctx context.Context, buckets ...string) ([]types.Entry, error) {
	return get[[]types.Entry](ctx, c, "/api/entries?"+url.Values{"bucket": buckets}.Encode())
}

// Changes is a stream of changes to the ledger.
type Changes struct {
	io.Closer
	lines *json.Decoder
}

// Watch streams every change to the buckets, or to all if none is named, that
// happens after it returns.
func (c *Client) Watch(ctx context.Context, buckets ...string) (*Changes, error) {
	body, err := c.open(ctx, http.MethodGet, "/api/changes?"+url.Values{"bucket": buckets}.Encode(), nil)
	if err != nil {
		return nil, err
	}
	return &Changes{Closer: body, lines: json.NewDecoder(body)}, nil
}

// Next waits for a change.
func (c *Changes) Next() (types.Entry, error) {
	var entry types.Entry
	err := c.lines.Decode(&entry)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the daemon stopped, or changes came faster than they were read: list the entries, and watch again")
	}
	return entry, err
}
