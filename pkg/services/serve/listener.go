package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// These bound the open connections of all sites together, and again their requests in progress.
const (
	MaxPerCaller = 512
	MaxInAll     = 2048
)

const (
	headerTimeout = 10 * time.Second // for the TLS handshake, and again for a request's header
	idleTimeout   = 2 * time.Minute
	maxHeader     = 64 << 10
	// HTTP/2 holds this much of a connection's uploads that the target has yet to take, and reads frames of this size.
	uploadBuffer = 512 << 10
	maxFrame     = 16 << 10
)

// listener serves the sites of one port. It keeps its connections, since an http.Server forgets those of WebSockets.
type listener struct {
	net.Listener
	service *Service
	port    uint16
	scheme  scheme
	conns   sync.Map // of *conn
	stop    func()
}

// conn is a caller's connection, below TLS.
type conn struct {
	services.Duplex
	remote  net.Addr // which a userspace connection forgets when it ends
	caller  peer.ID  // "" if it comes from no member
	release func()
	name    nameCheck
}

type connKey struct{}

// listenLocked opens a site's port, unless it is open.
func (s *Service) listenLocked(r record) error {
	port := r.Port
	if l := s.listeners[port]; l != nil && l.scheme != r.scheme() {
		return fmt.Errorf("port %d serves %s, and this site is %s: give it another --port", port, l.scheme.name, r.scheme().name)
	} else if s.network.Stack == nil && port == r.localPort() { // the service could not start while we have it
		return fmt.Errorf("port %d is the service's own (%w): give `edgevpn serve` another --port", port, syscall.EADDRINUSE)
	} else if l != nil {
		return nil
	}
	socket, err := s.network.Listen("tcp", fmt.Sprint(":", port))
	switch errno := platform.Errno(err); {
	case errno == syscall.EADDRINUSE:
		return fmt.Errorf("another program listens on port %d (%w): stop it, or give `edgevpn serve` another --port", port, errno)
	case errno == syscall.EACCES:
		return fmt.Errorf("the daemon may not listen on port %d (%w): give it CAP_NET_BIND_SERVICE, or give `edgevpn serve` a --port above 1023", port, errno)
	case err != nil:
		return err
	}
	l := &listener{Listener: socket, service: s, port: port, scheme: r.scheme()}
	server := &http.Server{
		Handler:           l,
		TLSConfig:         &tls.Config{GetCertificate: l.certificate, MinVersion: tls.VersionTLS12},
		ConnContext:       withConn,
		ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader,
		HTTP2:    &http.HTTP2Config{MaxReadFrameSize: maxFrame, MaxReceiveBufferPerConnection: uploadBuffer, MaxReceiveBufferPerStream: uploadBuffer},
		ErrorLog: discard(),
	}
	var serving sync.WaitGroup
	serving.Go(func() { // until the socket is closed
		if r.Plain {
			_ = server.Serve(l)
		} else {
			_ = server.ServeTLS(l, "", "")
		}
	})
	l.stop = func() {
		_ = socket.Close()
		serving.Wait()
		l.drop(func(*conn) bool { return true })
	}
	s.listeners[port] = l
	return nil
}

// discard takes the complaints of package http, with which any caller could fill the log.
func discard() *log.Logger { return log.New(io.Discard, "", 0) }

// choosePortLocked opens the port for a new site. The site stays there, so that after
// a reboot the daemon does not take port 443 from a web server that starts later.
func (s *Service) choosePortLocked(r record) (uint16, error) {
	r.Port = r.scheme().usualPort
	err := s.listenLocked(r)
	if errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EACCES) {
		r.Port = r.scheme().sparePort
		err = s.listenLocked(r)
	}
	return r.Port, err
}

func (s *Service) closeUnusedLocked() {
	for port, l := range s.listeners {
		if !slices.ContainsFunc(s.sites, func(one *site) bool { return one.Port == port }) {
			l.stop()
			delete(s.listeners, port)
		}
	}
}

// allows reports whether the access rules let a member reach a port of this node.
func (s *Service) allows(caller peer.ID, port uint16) bool {
	return s.node.Trust().Access().Accepts(caller, policy.Target{Kind: policy.Packet, Protocol: policy.TCP, Port: port})
}

// Accept resets the connections that are past a limit. All callers that are no members count as one.
func (l *listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		duplex, isTCP := raw.(services.Duplex)
		remote := raw.RemoteAddr()
		member, _ := l.service.network.WhoIs(fmt.Sprint(remote))
		if !isTCP || remote == nil || !l.service.connections.Acquire(member.ID, MaxPerCaller, MaxInAll) {
			services.Abort(raw)
			continue
		}
		c := &conn{Duplex: duplex, remote: remote, caller: member.ID}
		c.release = sync.OnceFunc(func() {
			l.conns.Delete(c)
			l.service.connections.Release(c.caller)
		})
		l.conns.Store(c, nil)
		return c, nil
	}
}

func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) Close() error {
	c.release()
	return c.Duplex.Close()
}

func withConn(ctx context.Context, c net.Conn) context.Context {
	if secured, ok := c.(*tls.Conn); ok {
		c = secured.NetConn()
	}
	return context.WithValue(ctx, connKey{}, c)
}

// dropForbidden ends the connections that the rules no longer allow. The packet filter has
// silenced their callers, but a service would go on writing to them, and count them as present.
func (l *listener) dropForbidden() {
	l.drop(func(c *conn) bool { return c.caller != "" && !l.service.allows(c.caller, l.port) })
}

func (l *listener) drop(doomed func(*conn) bool) {
	for key := range l.conns.Range {
		if c, _ := key.(*conn); doomed(c) {
			services.Abort(c.Duplex)
			c.release()
		}
	}
}

func (l *listener) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	one := l.service.find(nameIn(hello.ServerName), l.port)
	if one == nil {
		return nil, nil // which tells the caller that the name is unknown
	}
	ctx, cancel := context.WithTimeout(hello.Context(), headerTimeout)
	defer cancel()
	return l.service.certificate(ctx, one)
}

func (l *listener) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s, host := l.service, nameIn(r.Host)
	c, _ := r.Context().Value(connKey{}).(*conn)
	member, err := s.network.WhoIs(r.RemoteAddr)
	one := s.find(host, l.port)
	switch {
	case err != nil || member.ID != c.caller || !s.allows(member.ID, l.port):
		w.Header().Set("Connection", "close") // it may be known by its next one
		http.Error(w, "This site is for the members that the access rules allow. A host behind a router is no member.", http.StatusForbidden)
	case one == nil:
		http.Error(w, "No site has that name on this port: use the URL that `edgevpn serve` printed.", http.StatusMisdirectedRequest)
	case r.Method == http.MethodConnect:
		http.Error(w, "This site is no proxy.", http.StatusMethodNotAllowed)
	case !s.requests.Acquire(member.ID, MaxPerCaller, MaxInAll):
		http.Error(w, fmt.Sprintf("This node serves at most %d requests of one member at once, and %d in all.", MaxPerCaller, MaxInAll), http.StatusServiceUnavailable)
	default:
		defer s.requests.Release(member.ID)
		one.pass(w, r, one.authority(host), caller{Member: member, confirmed: c.name.confirmed(s.node, member)})
	}
}
