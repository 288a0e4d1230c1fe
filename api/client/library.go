package client

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/text"
	values "github.com/mudler/edgevpn/pkg/types"
)

// The methods in this file are those of EdgeVPN 0.35's client. They take no
// context, so only WithTimeout bounds them.

// Machines lists the overlay addresses, with their holders.
func (c *Client) Machines() ([]values.Machine, error) {
	return get[[]values.Machine](context.Background(), c, "/api/machines")
}

// Services lists the ports that live members offer.
func (c *Client) Services() ([]values.Service, error) {
	return get[[]values.Service](context.Background(), c, "/api/services")
}

// Files lists the files that live members offer.
func (c *Client) Files() ([]values.File, error) {
	return get[[]values.File](context.Background(), c, "/api/files")
}

// Users lists the live members that use services, files or exits.
func (c *Client) Users() ([]values.User, error) {
	return get[[]values.User](context.Background(), c, "/api/users")
}

// Summary counts what the node knows.
func (c *Client) Summary() (values.Summary, error) {
	return get[values.Summary](context.Background(), c, "/api/summary")
}

// Blockchain returns a snapshot of the ledger, with signatures and tombstones.
func (c *Client) Blockchain() (types.Block, error) {
	return get[types.Block](context.Background(), c, "/api/blockchain")
}

// Ledger returns every value by bucket and key.
func (c *Client) Ledger() (map[string]map[string]types.Data, error) {
	return get[map[string]map[string]types.Data](context.Background(), c, "/api/ledger")
}

// GetBuckets lists the buckets of Ledger, in order.
func (c *Client) GetBuckets() ([]string, error) {
	ledger, err := c.Ledger()
	return slices.Sorted(maps.Keys(ledger)), err
}

// GetBucket is Bucket. The values are as stored, so what Put wrote is still in base64.
func (c *Client) GetBucket(bucket string) (map[string]types.Data, error) {
	return c.Bucket(context.Background(), bucket)
}

// GetBucketKeys lists a bucket's keys, in order.
func (c *Client) GetBucketKeys(bucket string) ([]string, error) {
	entries, err := c.GetBucket(bucket)
	return slices.Sorted(maps.Keys(entries)), err
}

// Delete is Remove.
func (c *Client) Delete(bucket, key string) error { return c.Remove(context.Background(), bucket, key) }

// DeleteBucket deletes every key of a bucket that the node may delete. If that leaves some, the error says so.
func (c *Client) DeleteBucket(bucket string) error {
	return c.do(context.Background(), http.MethodDelete, route("/api/ledger", bucket), nil)
}

// Put stores v in the form that clients of EdgeVPN 0.35 share: its JSON, in
// base64, as a string. GetBucketKey reads it.
func (c *Client) Put(bucket, key string, v any) error {
	encoded, err := text.JSON(v)
	if err != nil {
		return err
	}
	value, err := json.Marshal(base64.URLEncoding.EncodeToString([]byte(encoded)))
	if err != nil {
		return err
	}
	return c.Set(context.Background(), bucket, key, types.Data(value))
}

// GetBucketKey returns the JSON text that Put stored, or "" if there is none.
func (c *Client) GetBucketKey(bucket, key string) (types.Data, error) {
	value, err := c.Get(context.Background(), bucket, key)
	if err != nil || value == "" {
		return "", err
	}
	var encoded string
	err = value.Unmarshal(&encoded)
	text, decodeErr := base64.URLEncoding.DecodeString(encoded)
	if err != nil || decodeErr != nil {
		return "", fmt.Errorf("%q in %q was not written by Put: read it with Get", key, bucket)
	}
	return types.Data(text), nil
}
