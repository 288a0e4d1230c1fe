package transport

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	ma "github.com/multiformats/go-multiaddr"
)

// adopter gives the swarm connections that it did not dial. A swarm takes
// those only from a listener, so the adopter is one, and its own transport.
type adopter struct {
	conns  chan transport.CapableConn
	closed chan struct{}
	once   sync.Once
}

func newAdopter() *adopter {
	return &adopter{conns: make(chan transport.CapableConn), closed: make(chan struct{})}
}

func (*adopter) Protocols() []int          { return []int{ma.P_MEMORY} }
func (*adopter) Proxy() bool               { return false }
func (*adopter) CanDial(ma.Multiaddr) bool { return false }
func (*adopter) Multiaddr() ma.Multiaddr   { return ma.StringCast("/memory/0") }
func (*adopter) Addr() net.Addr            { return &net.UnixAddr{Net: "memory"} }

func (*adopter) Dial(context.Context, ma.Multiaddr, peer.ID) (transport.CapableConn, error) {
	return nil, errors.ErrUnsupported
}

func (a *adopter) Listen(ma.Multiaddr) (transport.Listener, error) { return a, nil }

func (a *adopter) Accept() (transport.CapableConn, error) {
	select {
	case c := <-a.conns:
		return c, nil
	case <-a.closed:
		return nil, transport.ErrListenerClosed
	}
}

func (a *adopter) Close() error {
	a.once.Do(func() { close(a.closed) })
	return nil
}

// dialled is a connection on its way to, or in, the swarm.
type dialled struct {
	transport.CapableConn
}

func (d *dialled) As(target any) bool {
	if self, ok := target.(**dialled); ok {
		*self = d
		return true
	}
	return d.CapableConn.As(target)
}

// Stat passes on whether a relay limits the connection.
func (d *dialled) Stat() network.ConnStats {
	if c, ok := d.CapableConn.(network.ConnStat); ok {
		return c.Stat()
	}
	return network.ConnStats{}
}

// Outbound reports whether this host dialled c. The direction in c.Stat is
// wrong for the connections of Dial.
func Outbound(c network.Conn) bool {
	return c.Stat().Direction == network.DirOutbound || c.As(new(*dialled))
}

// adopt adds raw to the swarm, or closes it.
func (h *Host) adopt(ctx context.Context, raw transport.CapableConn) (network.Conn, error) {
	want := &dialled{raw}
	added := make(chan network.Conn, 1)
	watch := &network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) {
		if got := (*dialled)(nil); c.As(&got) && got == want {
			added <- c
		}
	}}
	h.swarm.Notify(watch)
	defer h.swarm.StopNotify(watch)
	offer := h.adopter.conns
	for {
		select {
		case offer <- want:
			offer = nil
		case c := <-added:
			return c, nil
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), raw.Close())
		case <-h.adopter.closed:
			return nil, errors.Join(net.ErrClosed, raw.Close())
		}
	}
}
