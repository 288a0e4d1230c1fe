package services

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-yamux/v5"
)

// ErrBroken is what a Conn returns once either end has aborted it, or the path between them is lost.
var ErrBroken = errors.New("the connection was broken off")

// Conn is one connection between a caller and an entry's owner. Read returns io.EOF only after the other end has
// finished writing on purpose, so data that was cut short never looks complete.
type Conn struct {
	net.Conn
	Ends
	stream *yamux.Stream
	budget *budget

	// A connection with a ticket can move to a lane, which the caller asks for through redial.
	ticket string
	redial func(ctx context.Context, target string) (*Conn, error)
	// movable holds, by ticket, the owner's end of each connection to the same offer that has not asked for a lane yet.
	movable *sync.Map
}

// Ends describes the two ends of a Conn.
type Ends struct {
	Peer     peer.ID `json:",omitempty"` // the member at the other end, authenticated
	PeerName string  `json:",omitempty"` // for logs alone, since it may be that member's own choice
	Target   string  `json:",omitempty"` // the host:port that the caller wants of an exit
	// Here and There are the two nodes' derived overlay addresses. They are valid only if both run the VPN.
	Here, There netip.Addr
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.stream.Read(p)
	switch {
	case n > 0:
		// An error beside data is about the window update, and may be the io.EOF of the session's own transport.
		// The next Read reports the state of the stream itself.
		return n, nil
	case err == io.EOF: //nolint:errorlint // a lost session wraps io.EOF, and is no clean end
		return 0, io.EOF
	}
	return 0, streamError(err)
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.stream.Write(p)
	return n, streamError(err)
}

func streamError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, yamux.ErrTimeout):
		return os.ErrDeadlineExceeded
	}
	return ErrBroken
}

// CloseWrite tells the other end that nothing more will be written. Reading goes on.
func (c *Conn) CloseWrite() error { return streamError(c.stream.CloseWrite()) }

// Close ends both directions. What was written still arrives, and the other end's further writes fail.
func (c *Conn) Close() error {
	err := c.CloseWrite()
	c.Abort() // yamux's own Close would leave the other end's writer waiting for ever
	return err
}

// Abort breaks the connection off, so that the other end sees ErrBroken.
func (c *Conn) Abort() { _ = c.stream.Reset() } // Reset always returns nil

// Await runs f, which talks on c, and aborts c if ctx ends first.
func (c *Conn) Await(ctx context.Context, f func() error) error {
	stop := context.AfterFunc(ctx, c.Abort)
	err := f()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}
