package dashboard_test

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// proxy makes a window's requests from a host of the lab, or answers them itself.
type proxy struct {
	url     string
	answers sync.Map // http.HandlerFunc by path
}

func startProxy(t *testing.T, host *lab.Host) *proxy {
	p := &proxy{}
	forward := &httputil.ReverseProxy{
		Rewrite:   func(*httputil.ProxyRequest) {},
		Transport: &http.Transport{DialContext: host.DialContext, DisableKeepAlives: true},
		// The browser gets no answer either.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:     log.New(io.Discard, "", 0),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stored, _ := p.answers.Load(r.URL.Path)
		if answer, found := stored.(http.HandlerFunc); found {
			answer(w, r)
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	p.url = server.URL
	return p
}

// answer has the window get a made-up answer for a path, from now on.
func answer[T any](b browser, path string, value T) {
	b.t.Helper()
	body, err := json.Marshal(value)
	if err != nil {
		b.t.Fatal(err)
	}
	b.proxy.answers.Store(path, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }))
}
