package serve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/forward"
)

// record is a site as the state file holds it.
type record struct {
	types.Site
	// Plain marks a site that was added where no certificate could be had. Nothing else ever falls back to HTTP.
	Plain bool `json:"plain,omitempty"`
	// Published says that its name was put in DNS for its sake.
	Published bool `json:"published,omitempty"`
}

// scheme is HTTPS or HTTP. Its spare port is for a host whose own web server has the usual one.
type scheme struct {
	name                 string
	usualPort, sparePort uint16
}

func (r *record) scheme() scheme {
	if r.Plain {
		return scheme{"http", 80, 8880}
	}
	return scheme{"https", 443, 8443}
}

// site is one that is being served.
type site struct {
	record // of which only Published changes, under Service.mu
	proxy  *httputil.ReverseProxy
	life   context.Context
	end    context.CancelFunc

	// Service.mu guards these.
	host        string // the whole name, or "" while the node cannot have it
	failure     error  // of its name or its port
	uncertified error  // of the latest try for its certificate
}

func newSite(r record, log *zap.Logger) *site {
	s := &site{record: r, proxy: newProxy(r.Target, log)}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// goesByLocked reports whether a name from nameIn stands for the site. One under the node's name goes by that too.
func (s *site) goesByLocked(name string) bool {
	short := strings.TrimSuffix(name, "."+protocol.Domain)
	return short == s.Name || name != "" && (name == s.host || s.Name == "" && strings.HasPrefix(s.host, short+"."))
}

// authority returns the site's whole name and its port as a URL has them.
func (r *record) authority(host string) string {
	if r.Port == r.scheme().usualPort {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(r.Port)))
}

// localPort returns the target's port if that is on loopback, or else 0.
func (r *record) localPort() uint16 {
	host, port, _ := net.SplitHostPort(r.Target)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || host != localhost && !net.ParseIP(host).IsLoopback() {
		return 0
	}
	return uint16(number)
}

// nameIn returns the name in a URL or a Host header, in the one spelling that sites have.
func nameIn(word string) string {
	word = strings.TrimSpace(word)
	if u, err := url.Parse(word); err == nil && u.Host != "" {
		word = u.Host
	}
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: word}).Hostname()), ".")
}

// normalize checks a site as a user typed it.
func normalize(s types.Site) (_ types.Site, err error) {
	given := s.Name
	s.Name = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(given)), ".")
	s.Name = strings.TrimSuffix(s.Name, "."+protocol.Domain)
	for label := range strings.SplitSeq(s.Name, ".") {
		// A certificate cannot hold an underscore.
		if given != "" && (protocol.CheckHostLabel(label) != nil || strings.Contains(label, "_") || len(s.Name) > protocol.MaxNameLength) {
			return s, fmt.Errorf("%+.80q is no name for a site: use up to %d letters and digits, with hyphens between them, such as wiki",
				given, protocol.MaxLabelLength)
		}
	}
	s.Target, err = parseTarget(s.Target)
	return s, err
}

// parseTarget takes a port, a HOST:PORT or the URL that a web server prints, and returns a HOST:PORT.
func parseTarget(given string) (string, error) {
	address := strings.TrimSpace(given)
	if strings.Contains(address, "://") {
		u, err := url.Parse(address)
		switch {
		case err != nil || u.User != nil: // it may hold a password, so it is not quoted
			return "", errors.New("that is not the URL of a service: give its port, such as 3000, or HOST:PORT")
		case u.Scheme != "http":
			return "", fmt.Errorf("the service must speak plain HTTP, not %.20s: give such a port, or pass this one on as it is with `edgevpn service-add`", u.Scheme)
		case strings.Trim(u.Path, "/") != "" || u.RawQuery != "":
			return "", errors.New("a site passes on a whole service, with its paths unchanged: leave out all after the port")
		}
		if address = u.Host; u.Port() == "" {
			address = net.JoinHostPort(u.Hostname(), "80")
		}
	}
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	address, err := forward.ParseAddress(address)
	if err != nil {
		return "", fmt.Errorf("%+.40q is no port to serve: give one from 1 to 65535, or HOST:PORT; `edgevpn serve --help` has the other commands", given)
	}
	host, port, _ := net.SplitHostPort(address)
	if host == "" || net.ParseIP(host).IsUnspecified() || strings.EqualFold(host, localhost) {
		host = localhost
	}
	return net.JoinHostPort(host, strings.TrimLeft(port, "0")), nil
}
