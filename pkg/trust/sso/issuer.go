package sso

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
)

const (
	maxAnswer      = 1 << 20
	requestTimeout = 30 * time.Second
)

// CheckURL refuses an address at which somebody on the path could pose as the issuer.
func CheckURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return fmt.Errorf("%.100q is no URL: write one such as %s", text, Google)
	}
	if host, err := netip.ParseAddr(u.Hostname()); u.Scheme != "https" && (u.Scheme != "http" || err != nil || !host.IsLoopback()) {
		return fmt.Errorf("%.100q is not encrypted: it must start with https://", text)
	}
	return nil
}

// guarded checks the address of each request, a redirected one too, and bounds its answer.
type guarded struct{ next http.RoundTripper }

func (g guarded) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := CheckURL(request.URL.String()); err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Close = true // the next is an hour away
	response, err := g.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswer)
	}
	return response, err
}

func newClient(transport http.RoundTripper) *http.Client {
	return &http.Client{Transport: guarded{transport}, Timeout: requestTimeout}
}

func discover(ctx context.Context, issuer string) (*oidc.Provider, error) {
	return oidc.NewProvider(oidc.ClientContext(ctx, newClient(http.DefaultTransport)), issuer)
}

// FetchKeys asks an issuer for the keys with which it signs now.
func FetchKeys(ctx context.Context, issuer string) ([]Key, error) {
	provider, err := discover(ctx, issuer)
	if err != nil {
		return nil, err
	}
	var metadata struct {
		Keys string `json:"jwks_uri"`
	}
	if err := provider.Claims(&metadata); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, metadata.Keys, nil)
	if err != nil {
		return nil, err
	}
	set, err := fetch(http.DefaultTransport, request)
	if err != nil {
		return nil, err
	}
	return ParseKeys(set)
}

// fetch returns the body of a successful answer.
func fetch(transport http.RoundTripper, request *http.Request) ([]byte, error) {
	response, err := newClient(transport).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return nil, errors.New(request.URL.Host + " answers " + response.Status)
	}
	return io.ReadAll(response.Body)
}
