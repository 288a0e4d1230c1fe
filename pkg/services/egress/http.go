package egress

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

const (
	maxHeaderBytes = 256 << 10
	// idleTimeout is how long a client's connection is kept between requests.
	idleTimeout = 2 * time.Minute
	// strangerTimeout is how long the server reads the body of a request without the password, lest a reset hide the answer.
	strangerTimeout = 2 * time.Second
)

// httpFront serves the clients that speak HTTP. It is the net.Listener of its own server, fed by serve.
type httpFront struct {
	*proxy
	ctx     context.Context // ends with the proxy; a request's own also ends when its client stops writing
	server  *http.Server
	forward *httputil.ReverseProxy
	tasks   sync.WaitGroup

	addr    net.Addr
	clients chan net.Conn
	stop    context.CancelFunc
}

func (p *proxy) startHTTP(ctx context.Context, addr net.Addr) *httpFront {
	h := &httpFront{proxy: p, addr: addr, clients: make(chan net.Conn)}
	h.ctx, h.stop = context.WithCancel(ctx)
	quiet := zap.NewStdLog(zap.NewNop()) // net/http would put a peer's text in the message
	h.forward = &httputil.ReverseProxy{
		Rewrite: passUnchanged,
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, _, target string) (net.Conn, error) {
				return p.dial(ctx, target)
			},
			// A kept connection to an exit that has died would hold its next request until the link timed out,
			// while a new one fails over.
			DisableKeepAlives:      true,
			DisableCompression:     true,
			ExpectContinueTimeout:  time.Second,
			MaxResponseHeaderBytes: maxHeaderBytes,
		},
		FlushInterval: -1,
		ErrorHandler:  h.fail,
		ErrorLog:      quiet,
	}
	h.server = &http.Server{
		Handler: h, ReadHeaderTimeout: requestTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		BaseContext: func(net.Listener) context.Context { return h.ctx }, ErrorLog: quiet, DisableGeneralOptionsHandler: true,
	}
	h.tasks.Go(func() { _ = h.server.Serve(h) }) // ends only when Accept does
	return h
}

// passUnchanged restores what ReverseProxy takes out of a request because a server's own proxy should.
func passUnchanged(r *httputil.ProxyRequest) {
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := r.In.Header[name]; ok {
			r.Out.Header[name] = values
		}
	}
}

func (h *httpFront) close() {
	h.stop()
	h.tasks.Wait()
}

// serve hands c to the server, and returns when that has closed it.
func (h *httpFront) serve(ctx context.Context, c *client) {
	select {
	case h.clients <- c:
		<-c.closed
	case <-ctx.Done():
	}
}

func (h *httpFront) Accept() (net.Conn, error) {
	select {
	case c := <-h.clients:
		return c, nil
	case <-h.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (h *httpFront) Addr() net.Addr { return h.addr }
func (h *httpFront) Close() error   { return nil }

func (h *httpFront) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case !h.password.admitsHTTP(r):
		w.Header().Set("Proxy-Authenticate", `Basic realm="edgevpn"`)
		w.Header().Set("Connection", "close") // so that a stranger holds no place
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(strangerTimeout))
		http.Error(w, "edgevpn: this proxy needs its password, under any user name", http.StatusProxyAuthRequired)
	case r.Method == http.MethodConnect:
		h.connect(w, r)
	case r.URL.Scheme == "http" || r.URL.Scheme == "https":
		w.Header()["Content-Type"] = nil // where the origin names no type, none is guessed
		h.forward.ServeHTTP(w, r)
	default:
		// A web page can send only this form, so it cannot use the proxy.
		http.Error(w, "edgevpn: this is a proxy for http:// and https:// URLs: set it as the client's HTTP or SOCKS5 proxy", http.StatusBadRequest)
	}
}

func (h *httpFront) connect(w http.ResponseWriter, r *http.Request) {
	far, err := h.dial(h.ctx, r.Host)
	if err != nil {
		w.Header().Set("Connection", "close") // what follows was meant for the target
		h.fail(w, r, err)
		return
	}
	defer far.Close()
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	// If either end is broken, the tunnel finds out.
	_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	_, _ = io.CopyN(far, buffered, int64(buffered.Reader.Buffered()))
	if c, ok := conn.(*client); ok {
		c.tunnel(h.ctx, far)
	}
}

func (h *httpFront) fail(w http.ResponseWriter, r *http.Request, err error) {
	h.logFailure(r.Context(), r.Host, err)
	status := http.StatusBadGateway
	switch services.CodeOf(err) {
	case protocol.RefusedInvalid:
		status = http.StatusBadRequest
	case protocol.RefusedForbidden:
		status = http.StatusForbidden
	case protocol.RefusedMissing, protocol.RefusedUnreachable, protocol.RefusedBusy:
		status = http.StatusServiceUnavailable
	default:
	}
	http.Error(w, "edgevpn: "+err.Error(), status)
}
