//go:build !linux

package address

// HostLANs lists nothing: beyond Linux the tunnel has no interface, and so cannot clash with a LAN.
func HostLANs(string) (LANs, error) { return nil, nil }
