// Package tun opens and configures the tunnel's network interface, and moves
// packets through it. With offloads, the kernel hands over and takes back
// super-packets of up to 64 KB whose checksums are not filled in.
package tun

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

const (
	clonePath = "/dev/net/tun"
	// queueLength is how many packets the kernel holds for each queue.
	queueLength = 2000
)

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

	link    netlink.Link // nil if the device is not ours to configure
	closers []io.Closer
}

// Open creates the interface and brings it up. Its errors name the fix.
func Open(c Config) (*Device, error) {
	if c.Unmanaged {
		d, err := openPlain(c)
		if err != nil {
			return nil, explain(c.Name, err)
		}
		return d, nil
	}
	if _, err := netlink.LinkByName(c.Name); err == nil {
		return nil, explain(c.Name, unix.EBUSY)
	}
	d, err := create(c)
	if err != nil {
		return nil, explain(c.Name, err)
	}
	if err := d.configure(c); err != nil {
		return nil, errors.Join(explain(c.Name, err), d.Close())
	}
	return d, nil
}

func create(c Config) (*Device, error) {
	var offloadErr error
	if c.Offload {
		d, err := openOffloaded(c.Name, c.Queues)
		if err == nil || errors.Is(err, unix.EBUSY) {
			return d, err
		}
		offloadErr = err
	}
	d, err := openPlain(c)
	if err != nil {
		return nil, err
	}
	d.OffloadError = offloadErr
	return d, nil
}

func explain(name string, err error) error {
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO), errors.Is(err, unix.ENOTTY):
		return fmt.Errorf("%s is missing or is not the TUN device: run `modprobe tun`, or start the container with `--device %[1]s`", clonePath)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return fmt.Errorf("creating interface %s needs CAP_NET_ADMIN and access to %s: run as root, or start the container with `--cap-add NET_ADMIN`", name, clonePath)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("interface %s already exists: stop the program that made it, or choose another name with --interface", name)
	}
	return fmt.Errorf("create interface %s: %w", name, err)
}

func (d *Device) configure(c Config) (err error) {
	if d.link, err = netlink.LinkByName(c.Name); err != nil {
		return err
	}
	// These only tune. The first spares us router solicitations, and fails on
	// a kernel without IPv6.
	_ = netlink.LinkSetIP6AddrGenMode(d.link, nl.IN6_ADDR_GEN_MODE_NONE)
	_ = netlink.LinkSetTxQLen(d.link, queueLength)
	_ = netlink.LinkSetGSOMaxSegs(d.link, c.MaxSegments)
	if err := netlink.LinkSetMTU(d.link, c.MTU); err != nil {
		return err
	}
	return netlink.LinkSetUp(d.link)
}

// AddAddress gives the interface an address, and so a route to its prefix.
func (d *Device) AddAddress(p netip.Prefix) error {
	if d.link == nil {
		return nil
	}
	return netlink.AddrReplace(d.link, address(p))
}

// RemoveAddress undoes AddAddress. An address that is already gone is no error.
func (d *Device) RemoveAddress(p netip.Prefix) error {
	if d.link == nil {
		return nil
	}
	if err := netlink.AddrDel(d.link, address(p)); !errors.Is(err, unix.EADDRNOTAVAIL) {
		return err
	}
	return nil
}

func address(p netip.Prefix) *netlink.Addr {
	return &netlink.Addr{
		IPNet: &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())},
		Flags: unix.IFA_F_NODAD,
	}
}

// Close removes the interface and ends every Serve.
func (d *Device) Close() error {
	var errs error
	for _, c := range d.closers {
		errs = errors.Join(errs, c.Close())
	}
	return errs
}
