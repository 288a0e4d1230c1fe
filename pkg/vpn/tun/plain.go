package tun

import (
	"io"

	"github.com/songgao/water"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

func openPlain(c Config) (*Device, error) {
	params := water.PlatformSpecificParams{Name: c.Name, Persist: c.Unmanaged}
	plain, err := water.New(water.Config{DeviceType: water.TUN, PlatformSpecificParams: params})
	if err != nil {
		return nil, err
	}
	return Wrap(plain), nil
}

// Wrap makes a Device of anything that reads and writes one whole IP packet
// per call. Writes may be concurrent. Addresses are left to the caller.
func Wrap(rw io.ReadWriteCloser) *Device {
	return &Device{
		Queues:    []Queue{plainQueue{rw}},
		NewWriter: func() Writer { return &plainWriter{device: rw} },
		closers:   []io.Closer{rw},
	}
}

type plainQueue struct{ device io.Reader }

func (q plainQueue) Serve(sink Sink) error {
	buffer := make([]byte, maxFrame)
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
	p.FillChecksums()
	if _, err := w.device.Write(p.Data); err != nil {
		w.failed++
	}
}

func (w *plainWriter) Flush() (failed int) {
	failed, w.failed = w.failed, 0
	return failed
}
