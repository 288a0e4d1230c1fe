package udp

const (
	// controlSpace fits the GRO stride and the packet information.
	controlSpace = 128
	receiveSpace = 1 << 16
	// firstQUICByte is the lowest value that starts a QUIC packet.
	firstQUICByte = 0x40
)

// Receiver takes the tunnel's datagrams, on the goroutine that read them. It
// may overwrite the trains' data, which is valid only until it returns.
type Receiver func([]Train)

// Serve delivers the tunnel's datagrams until stop is called. Each bound
// address has a goroutine, and so a Receiver, of its own. No Receiver is
// running once stop has returned.
func (s *Socket) Serve(newReceiver func() Receiver) (stop func()) {
	for _, b := range s.bindings {
		b.setReceiver(newReceiver())
	}
	return func() {
		for _, b := range s.bindings {
			b.setReceiver(nil)
		}
	}
}

func (b *binding) setReceiver(r Receiver) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.receiver = r
}

func (b *binding) deliver(trains []Train) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.receiver != nil && len(trains) > 0 {
		b.receiver(trains)
	}
}

// sort hands t's QUIC packets to libp2p and appends the rest to trains. The
// kernel coalesces by endpoint and length alone, so a train can hold both.
func (s *Socket) sort(b *binding, trains []Train, t *Train, control []byte) []Train {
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
