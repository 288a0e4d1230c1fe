//go:build !linux

package udp

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
)

// Beyond Linux, datagrams move one by one through the standard library.
const (
	canOffload   = false
	socketBuffer = 4 << 20
)

// conn is a kernel socket.
type conn struct {
	syscall.RawConn
	udp *net.UDPConn
}

func adopt(udp *net.UDPConn) (conn, error) {
	raw, err := udp.SyscallConn()
	if err != nil {
		return conn{}, errors.Join(err, udp.Close())
	}
	return conn{raw, udp}, nil
}

func (c conn) Close() error { return c.udp.Close() }

// batches are not shared here: each socket keeps the space for one datagram.
type batches struct{}

func (batches) get() []byte { return make([]byte, receiveSpace) }

func (*Socket) tune(syscall.RawConn, bool) error { return nil }

// spread leaves the address its one socket.
func (*Socket) spread(b *binding) {
	// The system's default serves where it refuses this size.
	_, _ = b.conn.udp.SetReadBuffer(socketBuffer), b.conn.udp.SetWriteBuffer(socketBuffer)
}

func (*Socket) writeQUIC(b *binding, data, control []byte, to *net.UDPAddr) error {
	_, _, err := b.conn.udp.WriteMsgUDP(data, control, to)
	return err
}

// read runs until the socket is closed.
func (s *Socket) read(b *binding, r *reader) {
	space := s.spare.get()
	var trains []Train
	for {
		n, from, err := r.conn.udp.ReadFromUDPAddrPort(space)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err == nil && n > 0 {
			trains = s.sort(b, trains[:0], &Train{Endpoint: netip.AddrPortFrom(from.Addr().Unmap(), from.Port()), Data: space[:n], Stride: n}, nil)
			r.deliver(trains, n)
		}
	}
}

// Sender writes to the shared port.
type Sender struct{ socket *Socket }

// NewSender returns a Sender for one goroutine.
func (s *Socket) NewSender() *Sender { return &Sender{s} }

// Send writes the trains in order, and returns how many datagrams the host refused.
func (w *Sender) Send(trains []Train) (failed int) {
	for i := range trains {
		b := w.socket.bindingOf(&trains[i])
		for datagram := range trains[i].Datagrams() {
			if b == nil {
				failed++
			} else if _, err := b.conn.udp.WriteToUDPAddrPort(datagram, trains[i].Endpoint); err != nil {
				failed++
			}
		}
	}
	return failed
}

// SendHops writes one datagram. It goes all the way, since a hop limit here would be the whole socket's.
func (w *Sender) SendHops(datagram []byte, to netip.AddrPort, _ uint8) {
	w.Send([]Train{{Endpoint: to, Data: datagram, Stride: len(datagram)}})
}
