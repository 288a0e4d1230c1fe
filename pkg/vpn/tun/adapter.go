package tun

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync"
	"syscall"

	"github.com/mudler/edgevpn/internal/platform"
)

// headroom is what a driver may use before each packet. On macOS the address family goes there.
const headroom = 4

// driver is the part of wireguard-go's tun.Device that moves packets. On macOS and Windows it takes one at a time.
type driver interface {
	Read(packets [][]byte, sizes []int, offset int) (int, error)
	Write(packets [][]byte, offset int) (int, error)
	io.Closer
}

// adapter makes a driver fit Wrap.
type adapter struct {
	driver driver
	in     [1][]byte
	size   [1]int

	mu  sync.Mutex // guards out, and keeps the driver to one writer
	out [1][]byte
}

func newAdapter(d driver) *adapter {
	return &adapter{driver: d, in: [1][]byte{make([]byte, headroom+maxPacket)}, out: [1][]byte{make([]byte, headroom)}}
}

// Read hands back to the host what that sends to its own address, which macOS routes into the interface.
func (a *adapter) Read(p []byte) (int, error) {
	for {
		count, err := a.driver.Read(a.in[:], a.size[:], headroom)
		if err != nil && !errors.Is(err, syscall.ENOBUFS) { // which is about notices that the driver has missed
			return 0, err
		} else if count == 0 {
			continue
		}
		packet := a.in[0][headroom:][:a.size[0]]
		if !isToItself(packet) {
			return copy(p, packet), nil
		}
		_, _ = a.Write(packet) // it is lost like any other
	}
}

func isToItself(p []byte) bool {
	return len(p) >= 20 && p[0]>>4 == 4 && bytes.Equal(p[12:16], p[16:20]) || len(p) >= 40 && p[0]>>4 == 6 && bytes.Equal(p[8:24], p[24:40])
}

func (a *adapter) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.out[0] = append(a.out[0][:headroom], p...)
	if _, err := a.driver.Write(a.out[:], headroom); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (a *adapter) Close() error { return a.driver.Close() }

// adapterName returns the name to ask the system for. macOS has only utun0, utun1 and so on, and for "utun" picks a free one.
func adapterName(system platform.System, wanted string) string {
	if system == platform.MacOS && !regexp.MustCompile(`^utun\d+$`).MatchString(wanted) {
		return "utun"
	}
	return wanted
}

// checkAdapter says why an interface cannot be made as c says. exists reports whether the host has one of some name.
func checkAdapter(system platform.System, c Config, root bool, exists func(name string) bool) error {
	switch name := adapterName(system, c.Name); {
	case c.Unmanaged:
		return system.NeedsLinux("--bootstrap-iface=false", "leave it out")
	case !root:
		return fmt.Errorf("creating an interface needs all privileges: %s, or do without one with --userspace", system.Root())
	case exists(name):
		return fmt.Errorf("interface %s already exists: stop the program that made it, or choose another name with --interface", name)
	}
	return nil
}

// explainWintun says what to do about a driver library that does not load.
func explainWintun(cause error, folder, arch string) error {
	return fmt.Errorf(`cannot load wintun.dll (%w): download Wintun from https://www.wintun.net, and put bin\%s\wintun.dll of its archive in %s, `+
		"or do without an interface with --userspace", cause, arch, folder)
}
