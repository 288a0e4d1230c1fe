// Package client calls a node's HTTP API, on its control socket or over TCP.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/unixsock"
)

// Client calls one node. It is safe for concurrent use.
type Client struct {
	socket  string // the path of a Unix socket, or "" for TCP
	base    string
	bearer  string
	http    *http.Client
	timeout time.Duration // of a call; 0 for none
}

// Option configures a Client.
type Option func(*Client)

// WithHost names the node: "http://HOST:PORT" or "unix://PATH". The default is
// http://127.0.0.1:8080.
func WithHost(host string) Option {
	return func(c *Client) {
		c.socket, c.base = "", strings.TrimSuffix(host, "/")
		if path, isUnix := strings.CutPrefix(host, "unix://"); isUnix {
			c.socket, c.base = path, "http://localhost"
		}
	}
}

// WithBearer gives the secret that the node was started with in --api-token.
func WithBearer(secret string) Option { return func(c *Client) { c.bearer = secret } }

// WithTimeout bounds each call, but not the streams of Watch, FollowDirectory and Mesh. The default is no bound.
func WithTimeout(timeout time.Duration) Option { return func(c *Client) { c.timeout = timeout } }

// WithHTTPClient makes the requests with h. Its Transport is not used for a unix:// host.
func WithHTTPClient(h *http.Client) Option { return func(c *Client) { c.http = h } }

// NewClient returns a client. It connects on the first call.
func NewClient(options ...Option) *Client {
	c := &Client{base: "http://127.0.0.1:8080"}
	for _, option := range options {
		if option != nil {
			option(c)
		}
	}
	// Without keep-alives a Client holds nothing, and needs no closing.
	h := *cmp.Or(c.http, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}})
	if c.socket != "" {
		dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) }
		h.Transport = &http.Transport{DialContext: dial, DisableKeepAlives: true}
	}
	c.http = &h
	return c
}

// dial opens a bare connection to the node's Unix socket.
func (c *Client) dial(ctx context.Context) (net.Conn, error) { return unixsock.Dial(ctx, c.socket) }

// Error is a node's refusal.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// document is a request's body that is sent as it is.
type document struct {
	mediaType string
	content   []byte
}

// open sends a request, with body as JSON unless it is nil or a document, and
// returns the body of a successful answer.
func (c *Client) open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	var payload bytes.Buffer
	mediaType := "application/json"
	if doc, isDocument := body.(document); isDocument {
		payload, mediaType = *bytes.NewBuffer(doc.content), doc.mediaType
	} else if body != nil {
		encoder := json.NewEncoder(&payload)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, &payload)
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", mediaType)
	}
	if c.bearer != "" {
		request.Header.Set("Authorization", "Bearer "+c.bearer)
	}
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("the daemon does not answer: %w", failure.Err)
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	return nil, refusal(response)
}

// refusal reads an answer that is no success.
func refusal(response *http.Response) error {
	problem := types.Problem{Message: response.Status}
	_ = json.NewDecoder(response.Body).Decode(&problem) // if it fails, the status says enough
	return &Error{Status: response.StatusCode, Message: problem.Message}
}

// read sends a request and returns its whole answer, within the client's timeout.
func (c *Client) read(ctx context.Context, method, path string, body any) ([]byte, error) {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	answer, err := c.open(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer func() { _ = answer.Close() }()
	text, err := io.ReadAll(answer)
	if err != nil {
		return nil, fmt.Errorf("read the daemon's answer: %w", err)
	}
	return text, nil
}

// call sends a request and decodes its answer.
func call[T any](ctx context.Context, c *Client, method, path string, body any) (T, error) {
	var v T
	text, err := c.read(ctx, method, path, body)
	if err != nil {
		return v, err
	}
	if err := json.Unmarshal(text, &v); err != nil {
		return v, fmt.Errorf("read the daemon's answer: %w", err)
	}
	return v, nil
}

func get[T any](ctx context.Context, c *Client, path string) (T, error) {
	return call[T](ctx, c, http.MethodGet, path, nil)
}

// do is call for a request whose answer says only that it has succeeded.
func (c *Client) do(ctx context.Context, method, path string, body any) error {
	_, err := call[struct{}](ctx, c, method, path, body)
	return err
}

// route joins a route's fixed start and its parameters.
func route(start string, parameters ...string) string {
	for _, parameter := range parameters {
		start += "/" + types.EscapeSegment(parameter)
	}
	return start
}
