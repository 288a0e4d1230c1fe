package tun

import (
	"io"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// maxPacket is the largest IP packet.
const maxPacket = 40 + 0xffff

// Wrap makes a Device of anything that reads and writes one whole IP packet
// per call. Writes may be concurrent. Addresses are left to the caller, unless
// rw is an Addresser.
func Wrap(rw io.ReadWriteCloser) *Device {
	addresses, _ := rw.(Addresser)
	return &Device{
		addresses: addresses,
		Queues:    []Queue{plainQueue{rw}},
		NewWriter: func() Writer { return &plainWriter{device: rw} },
		closers:   []io.Closer{rw},
	}
}

type plainQueue struct{ device io.Reader }

func (q plainQueue) Serve(sink Sink) error {
	buffer := make([]byte, maxPacket)
	var p packet.Packet
	for {
		n, err := q.device.Read(buffer)
		if err != nil {
			return err
		}
		if p.Parse(buffer[:n]) {
			sink.Packet(&p)
			sink.Flush()
		} else {
			sink.Unreadable()
		}
	}
}

type plainWriter struct {
	device io.Writer
	failed int
}

func (*plainWriter) Extend(*packet.Packet) bool { return false }

func (w *plainWriter) Write(p *packet.Packet) {
	if p.SegmentSize == 0 {
		w.write(p)
		return
	}
	for segment := range p.Segments(p.SegmentSize) {
		w.write(&segment)
	}
}

func (w *plainWriter) write(p *packet.Packet) {
	p.FillChecksums()
	if _, err := w.device.Write(p.Data); err != nil {
		w.failed++
	}
}

func (w *plainWriter) Flush() (failed int) {
	failed, w.failed = w.failed, 0
	return failed
}
