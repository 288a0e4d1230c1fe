package services

import (
	"context"
	"io"
	"net"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// connectLegacy returns the transport of a link to a 0.35 owner. Its other end is a translator in this process.
func (m *Local) connectLegacy(owner peer.ID) (net.Conn, error) {
	near, far := net.Pipe()
	translate := func(ctx context.Context, c *Conn) {
		if !m.node.Legacy().Carries(owner) {
			_ = far.Close() // it has been upgraded, so the caller needs a real link
		} else if err := m.callLegacy(ctx, owner, c); err != nil {
			c.Abort()
		}
	}
	if !m.spawn(func() { acceptAll(m.ctx, newSession(far, false, MaxPerMember, &m.growth), translate) }) {
		return nil, net.ErrClosed
	}
	return near, nil
}

// callLegacy plays the owner to c. It returns an error if c must not end cleanly.
func (m *Local) callLegacy(ctx context.Context, owner peer.ID, c *Conn) error {
	request, err := ReadRequest[protocol.Open](c)
	if err != nil {
		return err
	}
	if err := WriteVerdict(c, nil); err != nil {
		return err
	}
	kind := Kind(request.Bucket)
	if kind == File {
		if _, err := ReadRequest[protocol.FileRequest](c); err != nil {
			return err
		}
	}
	if _, port, _ := net.SplitHostPort(request.Target); kind == Exit && port == "443" {
		return WriteVerdict(c, Refuse(protocol.RefusedNoRoute, "this exit runs EdgeVPN 0.35, which carries only plain HTTP: upgrade it"))
	}
	stream, err := m.node.Legacy().Open(ctx, owner, legacyProtocols()[kind])
	if err != nil {
		return WriteVerdict(c, Refuse(protocol.RefusedUnreachable, "the owner, which runs EdgeVPN 0.35, does not answer: check that it is running"))
	}
	s := legacyStream{streamConn{stream}}
	defer s.Close()
	defer context.AfterFunc(ctx, s.Abort)()
	if err := WriteVerdict(c, nil); err != nil {
		return err
	}
	switch kind {
	case Service:
		Splice(ctx, c, s)
	case Exit:
		err = askLegacyExit(s, c)
	case File:
		_, err = io.Copy(c, s)
	}
	return err
}

// askLegacyExit passes on the one HTTP request that such an exit takes, and its response.
func askLegacyExit(s legacyStream, c *Conn) error {
	request, err := readHTTPRequest(c)
	if err != nil {
		return err
	}
	request.Close = true
	if err := request.Write(s); err != nil {
		return err
	}
	// A caller that gives up shows only as the end of its side.
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		if _, err := io.Copy(io.Discard, c); err != nil {
			s.Abort()
		}
	}()
	if _, err = io.Copy(c, s); err != nil {
		c.Abort()
	}
	_ = c.Close()
	<-gone
	return err
}
