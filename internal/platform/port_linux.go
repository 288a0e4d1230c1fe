package platform

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform/hostfilter"
)

// OpenDevicePort leaves the host's firewall open at just this UDP port for a tunnel's
// WireGuard devices, or at none for 0.
func OpenDevicePort(tunnel string, port uint16) error {
	var want []hostfilter.Opening
	for _, family := range iprange.Internet() {
		if port != 0 {
			want = append(want, hostfilter.Opening{Hook: hostfilter.Input, Network: family, Protocol: unix.IPPROTO_UDP, Port: port, Outside: true})
		}
	}
	result := hostfilter.Apply(tunnel+"/devices", want, true) // no interface has that name
	if result.HasFirewalld {
		ctx, cancel := context.WithTimeout(context.Background(), firewalldTimeout)
		defer cancel()
		if err := hostfilter.OpenFirewalldPort(ctx, tunnel, port); err != nil {
			return errors.Join(result.Err, fmt.Errorf("ask firewalld: %w", err))
		}
	}
	return result.Err
}
