package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/mudler/edgevpn/api/client"
)

func TestTheTimeoutEndsACallButNoStream(t *testing.T) {
	timedOut := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-timedOut:
			_, _ = io.WriteString(w, `{"key":"late"}`)
		case <-r.Context().Done():
		}
	}))
	defer server.Close()
	c := client.NewClient(client.WithHost(server.URL), client.WithTimeout(20*time.Millisecond))
	changes, err := c.Watch(t.Context())
	check(t, err)
	defer changes.Close()

	if _, err := c.Summary(); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a call that gets no answer gave %v", err)
	}
	close(timedOut)
	if entry, err := changes.Next(); err != nil || entry.Key != "late" {
		t.Errorf("the stream gave %v, %v", entry, err)
	}
}

func TestTheGivenHTTPClientIsUsed(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"Peers":3}`) }))
	defer server.Close()
	// Only the server's own client trusts its certificate.
	if summary, err := client.NewClient(client.WithHost(server.URL), client.WithHTTPClient(server.Client())).Summary(); err != nil || summary.Peers != 3 {
		t.Errorf("got %v, %v", summary, err)
	}
}
