package forward

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/internal/lane"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
)

// tunnelled is a mesh whose members have overlay addresses, on loopback.
type tunnelled struct {
	services.Mesh
	here netip.Addr
}

func (m tunnelled) Dial(ctx context.Context, kind services.Kind, name, target string) (*services.Conn, error) {
	c, err := m.Mesh.Dial(ctx, kind, name, target)
	if err == nil {
		c.Here, c.There = m.here, netip.IPv6Loopback()
	}
	return c, err
}

func (m tunnelled) Serve(ctx context.Context, o services.Offer) error {
	handle := o.Handle
	o.Handle = func(ctx context.Context, c *services.Conn) {
		c.Here, c.There = m.here, netip.IPv6Loopback()
		handle(ctx, c)
	}
	return m.Mesh.Serve(ctx, o)
}

// forwardByLane returns the local address of a forwarded server. The owner's address decides whether it can open a lane.
func forwardByLane(t *testing.T, owner netip.Addr, handle func(*net.TCPConn)) string {
	m, s := meshtest.Start(t, "owner", "caller"), Service{Name: "s", Target: meshtest.ServeTCP(t, handle)}
	offering, caller := tunnelled{m[0].Remote(t), owner}, tunnelled{m[1].Remote(t), netip.IPv6Loopback()}
	meshtest.Go(t, func(ctx context.Context) error { return Expose(ctx, offering, s, zap.NewNop()) })
	meshtest.Await(t, caller, services.Service, s.Name)
	return connectTCP(t, caller, s.Name, zap.NewNop())
}

// Each direction may end before the move to a lane, during it, or after it.
func TestAConnectionThatMovesLosesNothing(t *testing.T) {
	t.Parallel()
	const step = 64 << 10
	data := meshtest.Random(2 * lane.Worthwhile)
	exchange := func(c *net.TCPConn, send, receive int) {
		var sender sync.WaitGroup
		defer sender.Wait()
		sender.Go(func() {
			_, err := c.Write(data[:send])
			if err = errors.Join(err, c.CloseWrite()); err != nil {
				t.Errorf("sending %d bytes: %v", send, err)
			}
		})
		if got, err := io.ReadAll(c); err != nil || !bytes.Equal(got, data[:receive]) {
			t.Errorf("beside %d bytes sent came %d and %v, which are not the %d expected", send, len(got), err, receive)
		}
	}
	const move, all = lane.Worthwhile / step, 2 * lane.Worthwhile / step
	for owner, sizes := range map[netip.Addr][][2]byte{
		netip.IPv6Loopback():           {{0, move}, {move, 0}, {1, move + 2}, {move + 2, 1}, {0, all}, {all, 0}, {move, move}},
		netip.MustParseAddr("fd00::1"): {{move, move}}, // not the owner's, so it cannot listen
	} {
		served := make(chan struct{}, len(sizes))
		address := forwardByLane(t, owner, func(c *net.TCPConn) {
			var steps [2]byte
			_, _ = io.ReadFull(c, steps[:])
			exchange(c, int(steps[1])*step, int(steps[0])*step)
			served <- struct{}{}
		})
		for _, steps := range sizes {
			c := meshtest.DialTCP(t, address)
			_, err := c.Write(steps[:])
			meshtest.Must(t, err)
			exchange(c, int(steps[0])*step, int(steps[1])*step)
			meshtest.Receive(t, served)
		}
	}
}

func TestAResetAfterTheMoveArrivesAsAReset(t *testing.T) {
	t.Parallel()
	c := meshtest.DialTCP(t, forwardByLane(t, netip.IPv6Loopback(), func(c *net.TCPConn) {
		_, _ = c.Write(make([]byte, 5*lane.Worthwhile))
		services.Abort(c)
	}))
	if n, err := io.Copy(io.Discard, c); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("after %d bytes: %v, want a reset", n, err)
	}
}

// requestLane asks a service for a lane by hand, on the ticket of a connection to "s" that has begun to be served.
func requestLane(t *testing.T, service string, handle func(*net.TCPConn)) (c, control *services.Conn) {
	t.Helper()
	m := meshtest.Start(t, "owner", "caller")
	offering, target := tunnelled{m[0].Remote(t), netip.IPv6Loopback()}, meshtest.ServeTCP(t, func(c *net.TCPConn) {
		_, _ = c.Write([]byte{0})
		handle(c)
	})
	for _, name := range []string{"s", "other"} {
		meshtest.Go(t, func(ctx context.Context) error {
			return Expose(ctx, offering, Service{Name: name, Target: target}, zap.NewNop())
		})
		meshtest.Await(t, m[1], services.Service, name)
	}
	c, err := m[1].Dial(t.Context(), services.Service, "s", "")
	meshtest.Must(t, err)
	verdict, err := protocol.ReadFrame[protocol.Verdict](c, protocol.MaxStreamFrame)
	meshtest.Must(t, err)
	_, err = io.ReadFull(c, make([]byte, 1))
	meshtest.Must(t, err)
	control, err = m[1].Dial(t.Context(), services.Service, service, protocol.LaneTarget+verdict.Ticket)
	meshtest.Must(t, err)
	return c, control
}

func drain(c *net.TCPConn) { _, _ = io.Copy(io.Discard, c) }

// The access rules end a moved connection through the stream that asked for its lane, so that must be the same entry's.
func TestATicketIsGoodForItsOwnServiceOnly(t *testing.T) {
	t.Parallel()
	_, control := requestLane(t, "other", drain)
	if offer, err := protocol.ReadFrame[protocol.Lane](control, protocol.MaxStreamFrame); err == nil {
		t.Errorf("another service opened port %d", offer.Port)
	}
}

// Nor may the connection outlast that stream.
func TestAMovedConnectionEndsWhenItsCallerLeavesEarly(t *testing.T) {
	t.Parallel()
	ended := make(chan error, 1)
	c, control := requestLane(t, "s", func(c *net.TCPConn) {
		_, err := io.Copy(io.Discard, c)
		ended <- err
	})
	offer, err := protocol.ReadFrame[protocol.Lane](control, protocol.MaxStreamFrame)
	meshtest.Must(t, err)
	tcp := meshtest.DialTCP(t, netip.AddrPortFrom(netip.IPv6Loopback(), offer.Port).String())
	_, err = io.WriteString(tcp, offer.Ticket)
	meshtest.Must(t, errors.Join(err, services.ReadVerdict(control), c.CloseWrite()))
	meshtest.Must(t, errors.Join(binary.Write(control, binary.BigEndian, int64(1<<40)), control.CloseWrite()))
	if err := meshtest.Receive(t, ended); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the server got %v, want a reset", err)
	}
}
