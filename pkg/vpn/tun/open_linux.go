package tun

import (
	"errors"
	"fmt"
	"net"

	"github.com/songgao/water"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform"
)

const clonePath = "/dev/net/tun"

// Open creates the interface and brings it up. Its errors name the fix.
func Open(c Config) (*Device, error) {
	d, err := create(c)
	if err != nil {
		return nil, explain(c.Name, err)
	}
	link, err := platform.OpenLink(c.LinkConfig)
	if err != nil {
		return nil, errors.Join(explain(c.Name, err), d.Close())
	}
	d.link, d.addresses, d.closers = link, link, append(d.closers, link) // its guard outlasts the addresses
	return d, nil
}

func create(c Config) (*Device, error) {
	if c.Unmanaged {
		return openPlain(c)
	}
	if _, err := net.InterfaceByName(c.Name); err == nil {
		return nil, unix.EBUSY
	}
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

func openPlain(c Config) (*Device, error) {
	params := water.PlatformSpecificParams{Name: c.Name, Persist: c.Unmanaged}
	plain, err := water.New(water.Config{DeviceType: water.TUN, PlatformSpecificParams: params})
	if err != nil {
		return nil, err
	}
	return Wrap(plain), nil
}
