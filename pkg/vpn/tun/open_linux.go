package tun

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/songgao/water"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	clonePath = "/dev/net/tun"
	// queueLength is how many packets the kernel holds for each queue.
	queueLength = 2000
)

// Open creates the interface and brings it up. Its errors name the fix.
func Open(c Config) (*Device, error) {
	d, err := open(c)
	if err != nil {
		return nil, err
	}
	g, err := startGuard(c.Name)
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.guard, d.closers = g, append(d.closers, g) // it outlasts the addresses
	return d, nil
}

func open(c Config) (*Device, error) {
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
		return fmt.Errorf("creating interface %s needs CAP_NET_ADMIN and access to %s: run as root, or start the container with `--cap-add NET_ADMIN`, or do without it with --userspace", name, clonePath)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("interface %s already exists: stop the program that made it, or choose another name with --interface", name)
	}
	return fmt.Errorf("create interface %s: %w", name, err)
}

func (d *Device) configure(c Config) error {
	link, err := netlink.LinkByName(c.Name)
	if err != nil {
		return err
	}
	d.addresses = hostLink{link}
	// These only tune. The first spares us router solicitations, and fails on
	// a kernel without IPv6.
	_ = netlink.LinkSetIP6AddrGenMode(link, nl.IN6_ADDR_GEN_MODE_NONE)
	_ = netlink.LinkSetGroup(link, Group)
	_ = netlink.LinkSetTxQLen(link, queueLength)
	// The device has a ring of its own. The default would put 256 more queues before it.
	_ = netlink.QdiscReplace(&netlink.GenericQdisc{
		QdiscType: "noqueue", QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_ROOT},
	})
	_ = netlink.LinkSetGSOMaxSegs(link, c.MaxSegments)
	if err := netlink.LinkSetMTU(link, c.MTU); err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}

// hostLink is the Addresser of an interface of the host.
type hostLink struct{ link netlink.Link }

func (h hostLink) AddAddress(p netip.Prefix) error { return netlink.AddrReplace(h.link, address(p)) }

func (h hostLink) RemoveAddress(p netip.Prefix) error {
	if err := netlink.AddrDel(h.link, address(p)); !errors.Is(err, unix.EADDRNOTAVAIL) {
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

func openPlain(c Config) (*Device, error) {
	params := water.PlatformSpecificParams{Name: c.Name, Persist: c.Unmanaged}
	plain, err := water.New(water.Config{DeviceType: water.TUN, PlatformSpecificParams: params})
	if err != nil {
		return nil, err
	}
	return Wrap(plain), nil
}
