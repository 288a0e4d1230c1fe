package serve

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/services"
)

const (
	localhost = "localhost"
	// drainPatience is how long the rest of an upload may take once the service has answered without it.
	drainPatience = 2 * time.Second
)

// dialTarget needs no resolver for localhost, and tries both of its addresses, since servers differ in which they take.
func dialTarget(ctx context.Context, network, target string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: services.TargetTimeout}
	port, isLocal := strings.CutPrefix(target, localhost+":")
	if !isLocal {
		return dialer.DialContext(ctx, network, target)
	}
	conn, err := dialer.DialContext(ctx, network, "127.0.0.1:"+port)
	if platform.Errno(err) == syscall.ECONNREFUSED {
		if conn, err := dialer.DialContext(ctx, network, "[::1]:"+port); err == nil {
			return conn, nil
		}
	}
	return conn, err
}

// newProxy returns a proxy to target that lacks only its Rewrite.
func newProxy(target string, log *zap.Logger) *httputil.ReverseProxy {
	seldom := rate.Sometimes{Interval: time.Minute}
	return &httputil.ReverseProxy{
		// Each request has a connection of its own. On a shared one, a service that leaves
		// a body unread would take that for the next request, with any headers in it.
		Transport:     &http.Transport{DialContext: dialTarget, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 4 * maxHeader},
		FlushInterval: -1,
		ErrorLog:      discard(),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				seldom.Do(func() {
					log.Warn("the service behind a site does not answer", zap.String("target", target), zap.Error(err))
				})
			}
			http.Error(w, services.DialRefusal("The node is up, but the service behind this site is not", err).Error(), http.StatusBadGateway)
		},
	}
}

// pass has the site's target answer a request, until either end leaves or the site ends.
func (s *site) pass(w http.ResponseWriter, r *http.Request, host string, from caller) {
	if r.URL.Opaque != "" { // "x:http://other/" would reach the service as a URL, whose name counts for more than Host
		http.Error(w, "A request's path must begin with a slash.", http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		// Otherwise the server would throw the rest of an upload away when the answer begins.
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex() // HTTP/1 has it
		defer func() {                 // and then it is for the handler to finish with the body
			_ = control.SetReadDeadline(time.Now().Add(drainPatience))
			_ = r.Body.Close()
		}()
	}
	proxy := *s.proxy
	proxy.Rewrite = func(p *httputil.ProxyRequest) {
		p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", s.Target, host
		p.Out.URL.RawQuery = p.In.URL.RawQuery // as it came, since nothing here reads it
		p.Out.Trailer = nil                    // some services read trailers as headers
		if !isWebSocket(p.In) {
			// After any other upgrade, such as to HTTP/2, the caller could write requests that we do not see.
			p.Out.Header.Del("Upgrade")
			p.Out.Header.Del("Connection")
		}
		from.describe(p.Out.Header)
		p.SetXForwarded()
		p.Out.Header.Set("X-Forwarded-Host", host)
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

func isWebSocket(r *http.Request) bool {
	return r.Method == http.MethodGet && r.ContentLength == 0 && strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}
