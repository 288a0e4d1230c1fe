package vpn

import (
	"net/netip"
	"testing"

	"github.com/mudler/edgevpn/internal/platform"
)

func TestWithoutMarksNoPathLeadsThroughAnAcceptedSubnet(t *testing.T) {
	v := new(VPN)
	v.routes.Store(&routes{routers: newPrefixTable(map[netip.Prefix][]*remote{
		netip.MustParsePrefix("192.168.0.0/16"): {new(remote)}, netip.MustParsePrefix("192.168.1.0/24"): nil,
	})})
	behindRouter, onOwnLAN := netip.MustParseAddr("192.168.7.2"), netip.MustParseAddr("192.168.1.2")
	for system, want := range map[platform.System]bool{platform.Linux: false, platform.MacOS: true, platform.Windows: true} {
		if v.inTunnel(system, behindRouter) != want || v.inTunnel(system, onOwnLAN) {
			t.Errorf("%s: in the tunnel are the subnet: %v, the LAN: %v", system, v.inTunnel(system, behindRouter), v.inTunnel(system, onOwnLAN))
		}
	}
}
