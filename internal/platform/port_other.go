//go:build !linux

package platform

// OpenDevicePort leaves the firewall of this system to its administrator.
func OpenDevicePort(string, uint16) error { return nil }
