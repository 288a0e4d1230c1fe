package discovery_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestPortMappingWithMiniUPnPd(t *testing.T) {
	for method, config := range map[string]string{
		"NAT-PMP": "enable_natpmp=yes\nenable_upnp=no", "PCP": "enable_natpmp=yes\nenable_upnp=no", "UPnP": "enable_natpmp=no\nenable_upnp=yes",
	} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			outer := l.LAN(lab.Subnet("13.0.0.0/24")) // a public range, on a network that leads nowhere
			router := l.NAT(outer, lab.Symmetric)
			if method == "PCP" { // one switch turns both on, and NAT-PMP is version 0
				router.Firewall("input", "udp dport 5351 @th,64,8 0 drop")
			}
			mappings := router.MiniUPnPd(config)
			wantMappings := func(count int) {
				t.Helper()
				l.Wait(fmt.Sprint(count, " mappings"), lab.Patience, func() bool { return strings.Count(mappings(), "dnat") == count })
			}
			host, caller := l.Host("m", router.LAN), l.Host("caller", outer)
			m := host.Start("start", "--port=4001", "--dht=false")
			mapped := fmt.Sprintf("/ip4/%s/udp/4001/quic-v1/p2p/%s", router.IPv4(), m.ID())
			isMapped := func(s lab.Status) bool { return s.Self.Listen[0] == mapped }
			m.WaitFor("the mapped address", lab.Patience, isMapped)
			wantMappings(2)
			l.WaitSettled(lab.Patience, m, caller.Start("start", bootstrapFlag+mapped, "--dht=false", "--natmap=false"))
			if got := netcheck(t, m); got.Mapping != method || !got.Reachable {
				t.Errorf("netcheck: %+v", got)
			}

			// A crash leaves the mappings, and the next run takes them over.
			m.Kill()
			m = host.Start("start", "--port=4001", "--dht=false", "--log-level=debug")
			m.WaitFor("the same address", lab.Patience, isMapped)

			// A new address brings a renewal, which goes unanswered.
			undo := router.Firewall("input", "drop")
			host.Run("ip", "address", "add", "10.99.0.1/32", "dev", host.Link().Name)
			m.WaitLog("cannot map the port", lab.Patience)
			if got := netcheck(t, m); got.Mapping != method {
				t.Errorf("after a renewal has timed out: %+v", got)
			}
			undo()
			wantMappings(2)
			m.Stop()
			wantMappings(0)
		})
	}
}
