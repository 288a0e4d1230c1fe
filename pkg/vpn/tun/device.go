// Package tun opens and configures the tunnel's network interface, and moves
// packets through it. With offloads, the kernel hands over and takes back
// super-packets of up to 64 KB whose checksums are not filled in.
package tun

import (
	"errors"
	"io"
	"net/netip"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// Group is the link group of every interface that this package sets up, by
// which the firewall of one network knows the tunnel of another.
const Group = 0x45564e

// Config describes the device to create.
type Config struct {
	Name string
	MTU  int
	// Offload asks for super-packets, and for so many Queues.
	Offload bool
	Queues  int
	// MaxSegments is the most segments that a TCP super-packet should hold.
	MaxSegments int
	// Unmanaged attaches to a plain interface that may exist already, leaves
	// its settings to the user, and leaves it in place on Close.
	Unmanaged bool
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
	// Serve feeds the sink until the queue is closed or fails.
	Serve(Sink) error
}

// Writer gives packets to the host. It belongs to one goroutine, and may keep
// referring to an Unsummed packet's memory until Flush.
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
	// Queues are to be served by a goroutine each.
	Queues []Queue
	// NewWriter returns a Writer for one goroutine.
	NewWriter func() Writer
	// OffloadError says why offloads are off, if they were asked for.
	OffloadError error

	addresses Addresser // nil if they are not ours to set
	guard     guard     // nil for a device that is not the host's
	closers   []io.Closer
}

// guard keeps a device's addresses from the host's other interfaces.
type guard interface {
	add(netip.Prefix)
	remove(netip.Prefix)
	failure() error
}

// Exposed says why the host's other networks can reach the device's addresses, or is nil.
func (d *Device) Exposed() error {
	if d.guard == nil {
		return nil
	}
	return d.guard.failure()
}

// Addresser sets a device's addresses.
type Addresser interface {
	AddAddress(netip.Prefix) error
	RemoveAddress(netip.Prefix) error
}

// AddAddress gives the interface an address, and so a route to its prefix. Only
// the tunnel, the host and its containers reach that address, and nothing else
// passes for one of the prefix.
func (d *Device) AddAddress(p netip.Prefix) (err error) {
	if d.guard != nil {
		d.guard.add(p)
	}
	if d.addresses != nil {
		err = d.addresses.AddAddress(p)
	}
	if err != nil && d.guard != nil {
		d.guard.remove(p)
	}
	return err
}

// RemoveAddress undoes AddAddress. An address that is already gone is no error.
func (d *Device) RemoveAddress(p netip.Prefix) (err error) {
	if d.addresses != nil {
		err = d.addresses.RemoveAddress(p)
	}
	if err == nil && d.guard != nil {
		d.guard.remove(p)
	}
	return err
}

// Close removes the interface and ends every Serve.
func (d *Device) Close() error {
	var errs error
	for _, c := range d.closers {
		errs = errors.Join(errs, c.Close())
	}
	return errs
}
