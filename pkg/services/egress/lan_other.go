//go:build !linux

package egress

import "net/netip"

// onLink reads no routes here, so the host's LANs are those of its addresses.
func onLink(netip.Addr) (bool, error) { return false, nil }
