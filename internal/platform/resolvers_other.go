//go:build !windows

package platform

import (
	"errors"
	"net/netip"
)

// adapterServers is for Windows alone, since the other systems have a resolv.conf.
func adapterServers(string) ([]netip.Addr, error) { return nil, errors.ErrUnsupported }
