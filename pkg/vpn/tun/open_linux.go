package tun

import (
	"errors"
	"fmt"
	"net"
	"os"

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
	if c.Ethernet && !c.Unmanaged {
		c.HardwareAddr = hardwareAddr(c.Name)
	}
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
	return diagnose(name, err, tryClone(), hasNetAdmin())
}

// diagnose names the cause of err, given how opening clonePath fails by itself:
// the kernel refuses that with the same errors as it does an interface.
func diagnose(name string, err, cloneErr error, netAdmin bool) error {
	const orUserspace = "or do without an interface with --userspace"
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO), errors.Is(err, unix.ENOTTY), errors.Is(err, unix.EISDIR):
		return fmt.Errorf("%s is missing or is not the TUN device: run `modprobe tun`, or start the container with `--device %[1]s`", clonePath)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("interface %s already exists: stop the program that made it, or choose another name with --interface", name)
	case !errors.Is(err, os.ErrPermission):
		return fmt.Errorf("create interface %s: %w", name, err)
	case errors.Is(cloneErr, unix.EPERM):
		return fmt.Errorf("the container's runtime or the service's device policy does not allow %s, even where it is mounted: start the container with `--device %[1]s`, "+
			"in Kubernetes get it from a device plugin or make the container privileged, in a systemd unit set DeviceAllow, %s", clonePath, orUserspace)
	case !netAdmin:
		return fmt.Errorf("creating interface %s needs CAP_NET_ADMIN and access to %s: run as root, or start the container with `--cap-add NET_ADMIN`, %s", name, clonePath, orUserspace)
	case cloneErr != nil:
		return fmt.Errorf("%s may not be opened: check its mode, that it is not on a nodev mount, and SELinux or AppArmor; in a container use `--device %[1]s`, %s", clonePath, orUserspace)
	}
	return fmt.Errorf("the kernel refuses interface %s although this process has the capability for it: give a rootless container a network of its own and not the host's, "+
		"check SELinux or AppArmor, %s", name, orUserspace)
}

func tryClone() error {
	fd, err := unix.Open(clonePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

func hasNetAdmin() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_NET_ADMIN) != 0
}
