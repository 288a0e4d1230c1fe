//go:build !linux

package tun

import "errors"

// Open fails, since only Linux has the interface.
func Open(Config) (*Device, error) {
	return nil, errors.New("the tunnel interface needs Linux: on this system, run with --userspace")
}
