//go:build darwin || windows

package tun

import (
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/mudler/edgevpn/internal/platform"
)

// Open creates the interface and brings it up. Its errors name the fix.
func Open(c Config) (*Device, error) {
	exists := func(name string) bool {
		i, err := net.InterfaceByName(name)
		return err == nil && (i.Flags&net.FlagUp != 0 || platform.This == platform.MacOS) // Wintun clears away what a crash has left
	}
	if err := checkAdapter(platform.This, c, platform.IsRoot(), exists); err != nil {
		return nil, err
	}
	created, err := create(adapterName(platform.This, c.Name), c.MTU)
	if err != nil {
		return nil, fmt.Errorf("create the interface: %w", err)
	}
	var link platform.Link
	if c.Name, err = created.Name(); err == nil {
		go func() { // the driver waits until they are taken, and ends them on Close
			for range created.Events() {
			}
		}()
		link, err = platform.OpenLink(c.LinkConfig, nil)
	}
	if err != nil {
		return nil, errors.Join(err, created.Close())
	}
	d := Wrap(newAdapter(created))
	d.Name, d.Link, d.addresses = c.Name, link, link
	d.closers = append([]io.Closer{link}, d.closers...) // or it would try to repair the interface as that goes
	return d, nil
}
