// Package tun opens the tunnel's network interface, and moves packets through
// it. With offloads, the kernel hands over and takes back
// super-packets of up to 64 KB whose checksums are not filled in.
package tun

import (
	"errors"
	"io"
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/poller"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// Config describes the device to create.
type Config struct {
	// With Unmanaged it is a plain interface that may exist already, and stays in place on Close.
	platform.LinkConfig
	// Offload asks for super-packets, and for so many Queues.
	Offload bool
	Queues  int
	// Ethernet has an interface on Linux pose as one, unless it is Unmanaged. Avahi and
	// many games pass over an interface that is point-to-point, as a TUN device always is.
	Ethernet bool
}

// Sink takes the packets that the host sends into the tunnel.
type Sink interface {
	// Packet may overwrite p, which is valid only until it returns.
	Packet(p *packet.Packet)
	// Unreadable reports something that was not an IP packet.
	Unreadable()
	// Flush is called when no more packets are waiting, or after many.
	Flush()
}

// Queue is one source of packets. A flow always uses the same one.
type Queue interface {
	// Serve feeds the sink until the queue is closed, or fails beyond repair.
	Serve(Sink) error
}

// Writer gives packets to the host. It belongs to one goroutine, and may keep
// referring to an Unsummed packet's memory until Flush. That may be a TCP super-packet, which it may overwrite.
type Writer interface {
	// Extend takes p only if it continues the flow of the packet before it.
	Extend(p *packet.Packet) bool
	Write(p *packet.Packet)
	// Flush returns how many writes the host has refused since the last one.
	Flush() (failed int)
}

// Device is a tunnel interface. Closing it removes it from the host, with its
// addresses and routes, and so does the end of the process.
type Device struct {
	// Name is set if the system, and not Config, has the last word on it.
	Name string
	// Queues are to be served by a goroutine each.
	Queues []Queue
	// NewWriter returns a Writer for one goroutine.
	NewWriter func() Writer
	// OffloadError says why offloads are off, if they were asked for.
	OffloadError error
	// Link is nil for a device that is not the host's.
	Link platform.Link

	addresses Addresser // nil if they are not ours to set
	closers   []io.Closer
	poller    *poller.Poller
}

// ReadWith names the Poller that is to read the queues. A device of the host's needs one before they are served.
func (d *Device) ReadWith(p *poller.Poller) { d.poller = p }

// Addresser sets a device's addresses.
type Addresser interface {
	// SetAddresses replaces those that it was last given. A new one that it refuses is left out.
	SetAddresses([]netip.Prefix) error
}

// SetAddresses gives the device just these addresses, passing over zero ones.
func (d *Device) SetAddresses(own ...netip.Prefix) error {
	if d.addresses == nil {
		return nil
	}
	return d.addresses.SetAddresses(slices.DeleteFunc(slices.Clone(own), func(p netip.Prefix) bool { return !p.IsValid() }))
}

// Close removes the interface and ends every Serve.
func (d *Device) Close() error {
	var errs error
	for _, c := range d.closers {
		errs = errors.Join(errs, c.Close())
	}
	return errs
}
