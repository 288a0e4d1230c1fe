package tun

import (
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform"
)

const clonePath = "/dev/net/tun"

// Open creates the interface and brings it up. Its errors name the fix.
func Open(c Config) (*Device, error) {
	if _, err := net.InterfaceByName(c.Name); err == nil && !c.Unmanaged {
		return nil, explain(c.Name, unix.EBUSY)
	}
	c.Offload = c.Offload && !c.Unmanaged
	var offloadErr error
	kernel, err := openKernel(c)
	if err != nil && c.Offload && !errors.Is(err, unix.EBUSY) {
		c.Offload, offloadErr = false, err
		kernel, err = openKernel(c)
	}
	if err != nil {
		return nil, explain(c.Name, err)
	}
	link, err := platform.OpenLink(c.LinkConfig, kernel.remake)
	if err != nil {
		return nil, errors.Join(explain(c.Name, err), kernel.Close())
	}
	d := kernel.device()
	d.OffloadError, d.Link, d.addresses = offloadErr, link, link
	d.closers = append(d.closers, link) // its guard outlasts the addresses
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
