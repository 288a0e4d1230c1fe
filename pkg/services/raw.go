package services

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/node/wire"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// The streams of a node's plug-in hold nothing but their payload. This file plays
// the caller for them, over a link inside the process. So they meet the same
// limits and rules as any connection, and offers cannot tell them apart.

// rawStream is a Duplex whose Close delivers what was written.
type rawStream struct{ streamConn }

func (s rawStream) Close() error { return s.Stream.Close() }
func (s rawStream) Abort()       { _ = s.Reset() }

// rawOffers implements wire.Offers.
type rawOffers struct{ *Local }

// opener asks for a connection to the offer that a raw stream is for.
type opener func(ctx context.Context, target string) (*Conn, error)

// Offered leaves out the offers that do not hold their entry.
func (m rawOffers) Offered(bucket string) (names []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for k, o := range m.offers {
		if k.kind == Kind(bucket) && m.offerStatus(o.claim).State != Waiting {
			names = append(names, k.name)
		}
	}
	slices.Sort(names)
	return names
}

func (m rawOffers) Pass(s network.Stream, bucket string) {
	m.answer(s, Kind(bucket), func(s rawStream, e Entry, open opener) error {
		if e.UDP {
			return errors.ErrUnsupported
		}
		c, err := open(m.ctx, "")
		if err != nil {
			return err
		}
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
		Splice(m.ctx, s, c)
		return nil
	})
}

func (m rawOffers) Proxy(s network.Stream, serve func(context.Context, wire.Dialer) error) {
	m.answer(s, Exit, func(_ rawStream, _ Entry, open opener) error {
		return serve(m.ctx, func(ctx context.Context, target string) (net.Conn, error) {
			c, err := open(ctx, target)
			if err != nil {
				return nil, err
			}
			if err := ReadVerdict(c); err != nil {
				c.Abort()
				return nil, err
			}
			return c, nil
		})
	})
}

// answer runs serve in the background, and ends the stream in order only if that succeeds.
func (m rawOffers) answer(stream network.Stream, kind Kind, serve func(rawStream, Entry, opener) error) {
	s, caller := rawStream{streamConn{stream}}, stream.Conn().RemotePeer()
	started := m.spawn(func() {
		defer context.AfterFunc(m.ctx, s.Abort)()
		// The stream names nothing, and a guess could send a client to the wrong server.
		names := m.Offered(string(kind))
		if len(names) != 1 || !m.served.Acquire(caller, MaxPerMember, MaxConnections) {
			s.Abort()
			return
		}
		defer m.served.Release(caller)

		near, far := net.Pipe()
		var server sync.WaitGroup
		defer server.Wait()
		server.Go(func() {
			acceptAll(m.ctx, newSession(far, false, 1, &m.budget), func(ctx context.Context, c *Conn) { m.serveConn(ctx, caller, c) })
		})
		l := &link{ready: make(chan struct{})}
		l.session = newSession(countedConn{near, &l.reads}, true, 0, &m.budget)
		defer l.session.Close()
		close(l.ready)

		e, _ := m.find(entryKey{kind, names[0]})
		err := serve(s, e, func(ctx context.Context, target string) (*Conn, error) {
			return l.open(ctx, protocol.Open{Bucket: string(kind), Name: names[0], Target: target})
		})
		if err != nil {
			s.Abort()
		} else {
			_ = s.Close()
		}
	})
	if !started {
		s.Abort()
	}
}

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
	if !m.spawn(func() { acceptAll(m.ctx, newSession(far, false, MaxPerMember, &m.budget), translate) }) {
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
