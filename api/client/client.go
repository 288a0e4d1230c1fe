// Package client calls a node's HTTP API, on its control socket or over TCP.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/unixsock"
)

// Client calls one node. It is safe for concurrent use.
type Client struct {
	socket string // the path of a Unix socket, or "" for TCP
	base   string
	bearer string
	http   *http.Client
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

// NewClient returns a client. It connects on the first call.
func NewClient(options ...Option) *Client {
	c := &Client{base: "http://127.0.0.1:8080"}
	for _, option := range options {
		if option != nil {
			option(c)
		}
	}
	c.http = &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if c.socket != "" {
				return c.dial(ctx)
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
		DisableKeepAlives: true, // so that a Client holds nothing and needs no closing
	}}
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

// call sends a request and decodes its answer.
func call[T any](ctx context.Context, c *Client, method, path string, body any) (T, error) {
	var v T
	answer, err := c.open(ctx, method, path, body)
	if err != nil {
		return v, err
	}
	defer func() { _ = answer.Close() }()
	if err := json.NewDecoder(answer).Decode(&v); err != nil {
		return v, fmt.Errorf("read the daemon's answer: %w", err)
	}
	return v, nil
}

// route joins a route's fixed start and its parameters.
func route(start string, parameters ...string) string {
	for _, parameter := range parameters {
		start += "/" + types.EscapeSegment(parameter)
	}
	return start
}
