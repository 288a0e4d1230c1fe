package api

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/unixsock"
)

// forwardedHeader marks a request that reached the control socket from another
// listener, and so may not use the routes that are kept to that socket.
const forwardedHeader = "Edgevpn-Forwarded"

// Forward serves on l the API of a daemon in another process, whose control
// socket it is given. It owns l, and stops when the result is closed.
func Forward(l *Listener, socket string, log *zap.Logger) *Listeners {
	listeners := newListeners(log)
	listeners.serve(l, l.forwarder(socket, log))
	return listeners
}

// forwarder passes the requests that reach l on to a control socket.
func (l *Listener) forwarder(socket string, log *zap.Logger) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", "localhost"
			if l.operator {
				r.Out.Header.Set(operatorHeader, "true")
			} else {
				r.Out.Header.Set(forwardedHeader, "true")
			}
		},
		Transport: &http.Transport{
			DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return unixsock.Dial(ctx, socket) },
			DisableKeepAlives: true,
		},
		ModifyResponse: func(response *http.Response) error {
			for name := range safetyHeaders() { // l's guard has set them already
				response.Header.Del(name)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			writeProblem(w, fail(http.StatusBadGateway, fmt.Errorf("the daemon does not answer (%w): start it again", err)))
		},
		ErrorLog: zap.NewStdLog(log),
	}
}
