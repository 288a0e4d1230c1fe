package platform

import (
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform/hostfilter"
)

// OpenDevicePort leaves the host's firewall open at just this UDP port for a tunnel's
// WireGuard devices, or at none for 0. firewalld is left to its administrator.
func OpenDevicePort(tunnel string, port uint16) error {
	var want []hostfilter.Opening
	for _, family := range iprange.Internet() {
		if port != 0 {
			want = append(want, hostfilter.Opening{Hook: hostfilter.Input, Network: family, Protocol: unix.IPPROTO_UDP, Port: port, Outside: true})
		}
	}
	return hostfilter.Apply(tunnel+"/devices", want, true).Err // no interface has that name
}
