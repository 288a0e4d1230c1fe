package platform

import (
	"fmt"
	"net/netip"
	"runtime"
)

// System is an operating system, as runtime.GOOS names it. What differs between systems
// without being a system call goes by this value, so that tests on one cover them all.
type System string

// The systems that have a tunnel, and the one that this program is built for.
const (
	Linux   System = "linux"
	MacOS   System = "darwin"
	Windows System = "windows"
	This           = System(runtime.GOOS)
)

// String returns the name that people use.
func (s System) String() string {
	switch s {
	case Linux:
		return "Linux"
	case MacOS:
		return "macOS"
	case Windows:
		return "Windows"
	default:
		return string(s)
	}
}

// NeedsLinux refuses, on any other system, something that only Linux does. fix is in the imperative.
func (s System) NeedsLinux(what, fix string) error {
	if s == Linux {
		return nil
	}
	return fmt.Errorf("%s is not available on %s yet: %s", what, s, fix)
}

// CheckBlock refuses to hold traffic back on a system whose Firewall cannot.
func (s System) CheckBlock() error {
	return s.NeedsLinux("blocking the tunnel's traffic while the daemon is away", "use the system's own firewall for that")
}

// HasMarks reports whether SocketOptions.Marked has any effect.
func (s System) HasMarks() bool { return s == Linux }

// Root says how a user gets all privileges, in the imperative.
func (s System) Root() string {
	if s == Windows {
		return `use a terminal that was opened with "Run as administrator"`
	}
	return "use sudo"
}

// AsRoot returns what such a user types to run a command.
func (s System) AsRoot(command string) string {
	if s == Windows {
		return command
	}
	return "sudo " + command
}

// SplitDNS names the part of the system that sends some domains to a server of their own.
func (s System) SplitDNS() string {
	switch s {
	case MacOS:
		return resolverDir
	case Windows:
		return "the name resolution policy table"
	default:
		return "systemd-resolved"
	}
}

// CanAsk reports whether SplitDNS can send questions to a server. systemd-resolved
// sends through the link to any but one on loopback, and Windows takes no port.
func (s System) CanAsk(server netip.AddrPort) bool {
	return server.Addr().IsLoopback() && (s != Windows || server.Port() == dnsPort)
}

const dnsPort = 53

// DNSAddresses lists addresses that SplitDNS can ask, of which a resolver takes the first that is free.
// On Windows they leave 127.0.0.1 to other servers, and are enough for the daemons of several networks.
func (s System) DNSAddresses(usual netip.AddrPort) (all []netip.AddrPort) {
	if s.CanAsk(usual) {
		return []netip.AddrPort{usual}
	}
	for n := range byte(16) {
		all = append(all, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 53, n + 1}), dnsPort))
	}
	return all
}
