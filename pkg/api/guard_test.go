package api

import (
	"net/http"
	"strings"
	"testing"

	"go.uber.org/zap/zaptest"
)

func TestWhoMayCall(t *testing.T) {
	const secret = "0123456789abcdef"
	type headers map[string]string
	for _, test := range []struct {
		name    string
		bearer  string
		headers headers
		want    int
	}{
		{"a program", "", nil, http.StatusOK},
		{"by the name localhost", "", headers{"Host": "LocalHost:8080"}, http.StatusOK},
		{"by IPv6 loopback", "", headers{"Host": "[::1]:8080"}, http.StatusOK},
		{"the address bar", "", headers{"Sec-Fetch-Site": "none"}, http.StatusOK},
		{"its own page", "", headers{"Host": "localhost:1", "Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"}, http.StatusOK},
		{"another site", "", headers{"Origin": "https://evil.example"}, http.StatusForbidden},
		{"a page on another local port", "", headers{"Host": "localhost:1", "Origin": "http://localhost:2"}, http.StatusForbidden},
		{"a sandboxed page", "", headers{"Origin": "null"}, http.StatusForbidden},
		{"an image or script tag", "", headers{"Sec-Fetch-Site": "cross-site"}, http.StatusForbidden},
		{"a rebound name", "", headers{"Host": "evil.example:8080", "Origin": "http://evil.example:8080"}, http.StatusForbidden},
		{"a name that starts like loopback", "", headers{"Host": "127.0.0.1.evil.example"}, http.StatusForbidden},
		{"no token", secret, nil, http.StatusUnauthorized},
		{"a wrong token", secret, headers{"Authorization": "Bearer " + secret + "0"}, http.StatusUnauthorized},
		{"the token, by any name", secret, headers{"Authorization": "bearer " + secret, "Host": "vpn.example"}, http.StatusOK},
		{"the token, from another site", secret, headers{"Authorization": "Bearer " + secret, "Origin": "https://evil.example"}, http.StatusForbidden},
	} {
		t.Run(test.name, func(t *testing.T) {
			l, err := Listen(t.Context(), Endpoint{Address: "127.0.0.1:0", Bearer: test.bearer})
			if err != nil {
				t.Fatal(err)
			}
			listeners := newListeners(zaptest.NewLogger(t))
			defer listeners.Close()
			listeners.serve(l, answer(func() bool { return true }))

			request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+l.Addr().String(), nil)
			request.Close, request.Host = true, test.headers["Host"]
			for name, value := range test.headers {
				request.Header.Set(name, value)
			}
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
			if response.StatusCode != test.want || response.Header.Get("Access-Control-Allow-Origin") != "" {
				t.Errorf("got %s with %v, want %d", response.Status, response.Header, test.want)
			}
		})
	}
}

func TestNoListeningBeyondLoopbackWithoutAToken(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0"} {
		if _, err := Listen(t.Context(), Endpoint{Address: address}); err == nil || !strings.Contains(err.Error(), "--api-token") {
			t.Errorf("%s: %v", address, err)
		}
	}
}
