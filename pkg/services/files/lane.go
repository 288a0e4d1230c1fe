package files

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/internal/lane"
)

// The stream that agreed on a lane stays open beside it, and the lane ends with it.

var errNoLane = errors.New("the receiver did not connect through the tunnel")

// deliver sends body to the receiver at the other end of c.
func deliver(ctx context.Context, c *services.Conn, wantsLane bool, body io.Reader) error {
	if wantsLane {
		if l, port, err := lane.Listen(c.Here); err == nil {
			return deliverByLane(ctx, c, l, port, body)
		}
		if err := protocol.WriteFrame(c, protocol.Lane{}); err != nil {
			return err
		}
	}
	_, err := io.CopyBuffer(c, body, make([]byte, chunkSize))
	return err
}

func deliverByLane(ctx context.Context, c *services.Conn, l *net.TCPListener, port uint16, body io.Reader) error {
	ctx, release := whileOpen(ctx, c)
	defer release()
	defer l.Close()

	offer := protocol.Lane{Port: port, Ticket: rand.Text()}
	if err := protocol.WriteFrame(c, offer); err != nil {
		return err
	}
	tcp, err := lane.Accept(ctx, l, c.There, offer.Ticket)
	if err != nil {
		return errNoLane
	}
	defer tcp.Close()
	defer context.AfterFunc(ctx, func() { services.Abort(tcp) })()
	if _, err := io.Copy(tcp, body); err != nil {
		return err
	}
	_ = tcp.CloseWrite() // fails if the receiver has its last byte and is gone already
	<-ctx.Done()         // closing c now would end the lane at the receiver with bytes still on their way
	return nil
}

// dialLane connects to the lane that the sender offered.
func dialLane(ctx context.Context, c *services.Conn, offer protocol.Lane) (net.Conn, error) {
	tcp, err := lane.Dial(ctx, c.Here, netip.AddrPortFrom(c.There, offer.Port))
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(tcp, offer.Ticket); err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return tcp, nil
}

// whileOpen returns a context that ends with c, on which nothing more is to be read. release closes c.
func whileOpen(ctx context.Context, c *services.Conn) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer cancel()
		_, _ = c.Read(make([]byte, 1))
	})
	return ctx, func() { _ = c.Close(); watcher.Wait() }
}
