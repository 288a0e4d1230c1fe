package platform

import (
	"net/netip"

	"github.com/mudler/edgevpn/internal/platform/resolved"
)

// ErrNoSplitDNS means that the host runs no resolver that can be told of domains.
var ErrNoSplitDNS = resolved.ErrNotRunning

// OpenDNS sends the questions for domains to server, on behalf of the interface
// with that index. report is given the outcome of each attempt, one at a time.
func OpenDNS(index int, server netip.AddrPort, domains []string, report func(error)) DNS {
	return resolved.Start(index, server, domains, report)
}
