package services

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"

	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// A 0.35 peer's streams are translated here, to and from the dialect of
// protocol.StreamsID. So offers and callers treat it like any member, and it
// meets the same limits, rules and guard.

const maxLegacyHeader = 256 << 10

func legacyProtocols() map[Kind]libp2pprotocol.ID {
	return map[Kind]libp2pprotocol.ID{Service: protocol.LegacyService, File: protocol.LegacyFile, Exit: protocol.LegacyEgress}
}

// legacyStream is a Duplex whose Close delivers what was written.
type legacyStream struct{ streamConn }

func (s legacyStream) Close() error { return s.Stream.Close() }
func (s legacyStream) Abort()       { _ = s.Reset() }

// serveLegacy answers 0.35 peers until the mesh closes.
func (m *Local) serveLegacy() {
	for kind, id := range legacyProtocols() {
		stop := m.node.Legacy().Handle(id, func(s network.Stream) {
			if !m.spawn(func() { m.answerLegacy(kind, legacyStream{streamConn{s}}) }) {
				_ = s.Reset()
			}
		})
		context.AfterFunc(m.ctx, stop)
	}
}

// offered returns the names of our offers of one kind that hold their entry.
func (m *Local) offered(kind Kind) (names []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for k, o := range m.offers {
		if k.kind == kind && m.standing(o.claim).State != Waiting {
			names = append(names, k.name)
		}
	}
	slices.Sort(names)
	return names
}

// Warnings names the offers that 0.35 peers cannot use.
func (m *Local) Warnings() (warnings []health.Warning) {
	for _, kind := range []Kind{Service, File} {
		if names := m.offered(kind); len(names) > 1 && len(m.node.Legacy().Peers()) > 0 {
			warnings = append(warnings, health.Warning{Code: "legacy-ambiguous", Message: fmt.Sprintf(
				"this node offers the %ss %q, and a 0.35 peer cannot say which it wants, so it gets none: give each command the token, and it runs a node of its own",
				kind.noun(), names)})
		}
	}
	return warnings
}

func (m *Local) answerLegacy(kind Kind, s legacyStream) {
	defer context.AfterFunc(m.ctx, s.Abort)()
	// The stream names nothing, and a guess could send a client to the wrong server.
	names := m.offered(kind)
	caller := s.Conn().RemotePeer()
	if len(names) != 1 || !m.take(&m.served, caller, MaxPerMember, MaxConnections) {
		s.Abort()
		return
	}
	defer m.giveBack(&m.served, caller)

	near, far := net.Pipe()
	var server sync.WaitGroup
	defer server.Wait()
	server.Go(func() {
		acceptAll(m.ctx, newSession(far, false, 1, &m.growth), func(ctx context.Context, c *Conn) { m.serveConn(ctx, caller, c) })
	})
	l := &link{ready: make(chan struct{})}
	l.session = newSession(countedConn{near, &l.reads}, true, 0, &m.growth)
	defer l.session.Close()
	close(l.ready)
	call := func(ctx context.Context, target string) (*Conn, error) {
		return l.open(ctx, protocol.Open{Bucket: string(kind), Name: names[0], Target: target})
	}

	var err error
	switch e, _ := m.find(entryKey{kind, names[0]}); {
	case kind == Exit:
		err = answerLegacyRequest(m.ctx, s, call)
	case e.UDP:
		err = errors.ErrUnsupported
	default:
		var c *Conn
		if c, err = call(m.ctx, ""); err == nil {
			err = passLegacy(m.ctx, s, c, e)
		}
	}
	if err != nil {
		s.Abort()
	} else {
		_ = s.Close()
	}
}

// passLegacy joins a 0.35 caller to a service or a file.
func passLegacy(ctx context.Context, s legacyStream, c *Conn, e Entry) error {
	defer c.Close()
	if e.Kind == File {
		_ = protocol.WriteFrame(c, protocol.FileRequest{SHA256: e.SHA256}) // if c is broken, the verdict says so
	}
	if err := ReadVerdict(c); err != nil {
		return err
	}
	if e.Kind == File {
		_, err := io.Copy(s, c)
		return err
	}
	Splice(ctx, s, c)
	return nil
}

// answerLegacyRequest makes a 0.35 proxy's request, through our own exit.
func answerLegacyRequest(ctx context.Context, s legacyStream, call func(context.Context, string) (*Conn, error)) error {
	_ = s.SetReadDeadline(time.Now().Add(handshakeTimeout)) // if the stream has ended, the read says so
	request, err := readHTTPRequest(s)
	if err != nil {
		return err
	}
	_ = s.SetReadDeadline(time.Time{})
	request.URL.Scheme, request.URL.Host = "http", request.Host
	if request.URL.Port() == "443" {
		request.URL.Scheme = "https"
	}
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxLegacyHeader,
		DialContext: func(ctx context.Context, _, target string) (net.Conn, error) {
			c, err := call(ctx, target)
			if err == nil {
				if err = ReadVerdict(c); err == nil {
					return c, nil
				}
				c.Abort()
			}
			return nil, err
		},
	}
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		status := http.StatusBadGateway
		if CodeOf(err) == protocol.RefusedForbidden {
			status = http.StatusForbidden
		}
		reason := "edgevpn: " + DialRefusal("the exit did not connect", err).Error() + "\n"
		_, err = fmt.Fprintf(s, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", status, http.StatusText(status), len(reason), reason)
		return err
	}
	defer response.Body.Close()
	return response.Write(s)
}

// readHTTPRequest bounds the header, which http.ReadRequest does not.
func readHTTPRequest(r io.Reader) (*http.Request, error) {
	limited := &io.LimitedReader{R: r, N: maxLegacyHeader}
	request, err := http.ReadRequest(bufio.NewReader(limited))
	if err != nil {
		return nil, err
	}
	limited.N, request.RequestURI = 1<<63-1, ""
	if _, given := request.Header["User-Agent"]; !given {
		request.Header.Set("User-Agent", "") // or Go would add its own
	}
	return request, nil
}
