package udp

import (
	"sync"
	"sync/atomic"
)

const (
	// controlSpace fits the GRO stride and the packet information.
	controlSpace = 128
	receiveSpace = 1 << 16
	// firstQUICByte is the lowest value that starts a QUIC packet.
	firstQUICByte = 0x40
)

// Opener returns a datagram that only makes a NAT's mapping: a QUIC packet too short to parse.
func Opener() []byte { return []byte{firstQUICByte} }

// Receiver takes the tunnel's datagrams, on the goroutine that read them. It
// may overwrite the trains' data, which is valid only until it returns. Others
// may run at the same time.
type Receiver func([]Train)

// reader is the receiving side of one kernel socket.
type reader struct {
	conn  conn
	bytes atomic.Uint64

	mu       sync.Mutex // held while receiver runs
	receiver Receiver   // nil while no tunnel runs
}

// Serve delivers the tunnel's datagrams until stop is called. Each kernel socket has a Receiver of its
// own, and all datagrams from one endpoint go to the same. No Receiver is running once stop has returned.
func (s *Socket) Serve(newReceiver func() Receiver) (stop func()) {
	setAll := func(next func() Receiver) {
		for _, b := range s.bindings {
			for _, r := range b.readers {
				r.set(next())
			}
		}
	}
	setAll(newReceiver)
	s.serveKept(newReceiver)
	return func() {
		s.serveKept(nil)
		setAll(func() Receiver { return nil })
	}
}

func (r *reader) set(receiver Receiver) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.receiver = receiver
}

// deliver passes on the tunnel's share of so many bytes.
func (r *reader) deliver(trains []Train, bytes int) {
	r.bytes.Add(uint64(bytes))
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.receiver != nil && len(trains) > 0 {
		r.receiver(trains)
	}
}

// sort hands t's QUIC packets to libp2p and appends the rest to trains. The
// kernel coalesces by endpoint and length alone, so a train can hold both.
func (s *Socket) sort(b *binding, trains []Train, t *Train, control []byte) []Train {
	t.Local.Port = b.port
	start := 0
	for at := 0; at < len(t.Data); at += t.Stride {
		if t.Data[at] < firstQUICByte {
			continue
		}
		if at > start {
			trains = append(trains, t.with(t.Data[start:at], t.Stride))
		}
		start = min(at+t.Stride, len(t.Data))
		if q := b.quic.Load(); q != nil && !q.deliver(t.Data[at:start], control, t.Endpoint) {
			s.quicDropped.Add(1)
		}
	}
	if start < len(t.Data) {
		trains = append(trains, t.with(t.Data[start:], t.Stride))
	}
	return trains
}
