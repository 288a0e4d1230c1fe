package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/mudler/edgevpn/internal/platform"
)

// safetyHeaders keep a browser from storing an answer, or running it as a page.
func safetyHeaders() http.Header {
	return http.Header{
		"Cache-Control":           {"no-store"},
		"X-Content-Type-Options":  {"nosniff"},
		"Content-Security-Policy": {"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
	}
}

// guard puts the listener's checks in front of next.
func (l *Listener) guard(next http.Handler) http.Handler {
	return handler(func(w http.ResponseWriter, r *http.Request) error {
		header := w.Header()
		maps.Copy(header, safetyHeaders())
		limitBodyTime(w, r)

		switch {
		case fromAnotherSite(r) && (!l.hasSessions || !opensPage(r)):
			return fail(http.StatusForbidden, errors.New("web pages from other origins may not use this API"))
		case isOperator(r) && !operatorMay(r):
			return fail(http.StatusForbidden, errOperator)
		case isProbe(r):
		case l.probesOnly:
			return fail(http.StatusNotFound, errors.New("this address serves only "+livePath+" and "+readyPath))
		case l.bearer != "" && !hasBearer(r, l.bearer) && !isDashboardFile(r):
			header.Set("WWW-Authenticate", "Bearer")
			return fail(http.StatusUnauthorized, errors.New("send the API token in the header `Authorization: Bearer TOKEN`"))
		case l.bearer == "" && l.Addr().Network() == "tcp" && !isLoopbackHost(r.Host):
			// A page can point a name of its own at 127.0.0.1, and is then of
			// the same origin. Only the Host header gives that away.
			return fail(http.StatusForbidden, errors.New("call this API by its loopback address or as localhost, or give it a token with --api-token"))
		}
		if l.bearer == "" && l.Addr().Network() == "tcp" && !l.hasSessions && isWrite(r) {
			if err := checkCaller(r); err != nil {
				return fail(http.StatusForbidden,
					fmt.Errorf("%w: a write speaks for the node, so make it as root or the daemon's user, or set and send --api-token", err))
			}
		}
		next.ServeHTTP(w, r)
		return nil
	})
}

// isWrite takes every request for a write unless it is known to change nothing.
func isWrite(r *http.Request) bool {
	path := r.URL.EscapedPath()
	measures := path == "/api/netcheck" || path == "/api/verify" || strings.HasPrefix(path, "/api/ping/")
	return r.Method != http.MethodGet && r.Method != http.MethodHead && (r.Method != http.MethodPost || !measures)
}

// checkCaller passes a request on loopback if root or this process's user opened its connection.
func checkCaller(r *http.Request) error {
	uid, err := callerOf(r)
	if err == nil && uid != 0 && uid != os.Geteuid() {
		return fmt.Errorf("user %d may only read", uid)
	}
	return err
}

// callerOf returns the user who opened a request's connection on loopback.
func callerOf(r *http.Request) (uid int, _ error) {
	client, err := netip.ParseAddrPort(r.RemoteAddr)
	server, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if err != nil || !isTCP {
		return 0, errors.New("the caller has no address")
	}
	return platform.HostSockets().Owner(client, server.AddrPort())
}

// fromAnotherSite reports whether a browser sent r on behalf of a page that
// the API did not serve. Other clients send neither header.
func fromAnotherSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" && site != "none" {
		return true
	}
	if r.Header.Get("Origin") == "" {
		return false
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err != nil || origin.Host == "" || !strings.EqualFold(origin.Host, r.Host)
}

func hasBearer(r *http.Request, bearer string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(bearer))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

func isLoopbackHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	if address, err := netip.ParseAddr(host); err == nil {
		return address.IsLoopback()
	}
	return strings.EqualFold(host, "localhost")
}
