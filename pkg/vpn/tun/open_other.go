//go:build !linux && !darwin && !windows

package tun

import "github.com/mudler/edgevpn/internal/platform"

// Open fails, since this system has no interface.
func Open(Config) (*Device, error) {
	return nil, platform.This.NeedsLinux("the tunnel's interface", "run with --userspace")
}
