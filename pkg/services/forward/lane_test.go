package forward

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"

	"go.uber.org/zap"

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
