package api_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/zap/zaptest"

	"github.com/mudler/edgevpn/internal/daemontest"
	"github.com/mudler/edgevpn/pkg/api"
)

func TestOnlyASessionActs(t *testing.T) {
	f := serve(t, daemontest.WithAPI(t, "node0", ""))
	var acted atomic.Int32
	actions := map[string]api.Action{"count": api.NewAction(func(context.Context, int) (int32, error) { return acted.Add(1), nil })}
	d := must(api.ServeDashboard(t.Context(), 0, f.daemon.ControlSocket(), actions, zaptest.NewLogger(t)))(t)
	defer d.Close()

	type headers map[string]string
	call := func(line, body string, given headers) (status int, header http.Header, answer []byte) {
		method, path, _ := strings.Cut(line, " ")
		request := must(http.NewRequestWithContext(t.Context(), method, "http://"+d.Addr().String()+path, strings.NewReader(body)))(t)
		request.Close, request.Host = true, given["Host"]
		for name, value := range given {
			request.Header.Set(name, value)
		}
		response, err := http.DefaultTransport.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode, response.Header, must(io.ReadAll(response.Body))(t)
	}
	_, link, _ := strings.Cut(d.NewLink(), "#link=")
	if status, _, _ := call("POST /session", strconv.Quote(link), headers{"Origin": "https://other.example"}); status != http.StatusForbidden {
		t.Errorf("another site opens a session: %d", status)
	}
	var key string
	if _, header, answer := call("POST /session", strconv.Quote(link), nil); json.Unmarshal(answer, &key) != nil || header.Get("Set-Cookie") != "" {
		t.Fatalf("opening a session gives %s with %v", answer, header)
	}
	key = "Bearer " + key

	for _, test := range []struct {
		name, line string
		headers    headers
		want       int
	}{
		{"the session", "POST /session/count", headers{"Authorization": key}, http.StatusOK},
		{"through a forwarded port", "POST /session/count", headers{"Authorization": key, "Host": "localhost:1", "Origin": "http://localhost:1"}, http.StatusOK},
		{"the same user with no key", "POST /session/count", nil, http.StatusForbidden},
		{"the spent link for a key", "POST /session/count", headers{"Authorization": "Bearer " + link}, http.StatusForbidden},
		{"another site", "POST /session/count", headers{"Authorization": key, "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, http.StatusForbidden},
		{"another local port", "POST /session/count", headers{"Authorization": key, "Origin": "http://127.0.0.1:1"}, http.StatusForbidden},
		{"a rebound name", "POST /session/count", headers{"Authorization": key, "Host": "other.example"}, http.StatusForbidden},
		{"an action by GET", "GET /session/count", headers{"Authorization": key}, http.StatusNotFound},
		{"reading", "GET /api/status", headers{"Authorization": key}, http.StatusOK},
		{"reading from another site", "GET /api/status", headers{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, http.StatusForbidden},
		{"a write to the API", "PUT /api/ledger/notes/a/b", headers{"Authorization": key}, http.StatusForbidden},
		{"a route of the control socket", "GET /api/mesh", headers{"Authorization": key}, http.StatusNotFound},
		{"a link to the page", "GET /app", headers{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, http.StatusOK},
		{"the page in a frame", "GET /app", headers{"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, http.StatusForbidden},
	} {
		status, header, answer := call(test.line, "1", test.headers)
		if status != test.want || !strings.Contains(header.Get("Content-Security-Policy"), "frame-ancestors 'none'") {
			t.Errorf("%s: got %d with %v, want %d: %.200s", test.name, status, header, test.want, answer)
		}
	}
	if acted.Load() != 2 {
		t.Errorf("the action ran %d times, want 2", acted.Load())
	}
	f.want("POST /session", strconv.Quote(link), http.StatusNotFound, "no such route")
}
