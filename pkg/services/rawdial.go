package services

import (
	"context"
	"io"
	"net"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// connectRaw returns the transport of a link to an owner on another wire. Its other end is in this process.
func (m *Local) connectRaw(owner peer.ID) (net.Conn, error) {
	near, far := net.Pipe()
	translate := func(ctx context.Context, c *Conn) {
		if !m.parts.Wire.Carries(owner) {
			_ = far.Close() // it has been upgraded, so the caller needs a real link
		} else if err := m.callRaw(ctx, owner, c); err != nil {
			c.Abort()
		}
	}
	if !m.spawn(func() { acceptAll(m.ctx, newSession(far, false, MaxPerMember, &m.growth), translate) }) {
		return nil, net.ErrClosed
	}
	return near, nil
}

// callRaw plays the owner to c. It returns an error if c must not end cleanly.
func (m *Local) callRaw(ctx context.Context, owner peer.ID, c *Conn) error {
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
	stream, err := m.parts.Wire.Open(ctx, owner, request.Bucket, request.Target)
	if err != nil {
		return WriteVerdict(c, err)
	}
	s := rawStream{streamConn{stream}}
	defer s.Close()
	defer context.AfterFunc(ctx, s.Abort)()
	if err := WriteVerdict(c, nil); err != nil {
		return err
	}
	if kind == File {
		_, err = io.Copy(c, s)
		return err
	}
	Splice(ctx, c, s)
	return nil
}
