package routes

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestOtherSystemsRefuseTheRolesThatTheyLack(t *testing.T) {
	for _, system := range []platform.System{platform.MacOS, platform.Windows} {
		for flag, c := range map[string]Config{
			"--advertise-routes": {Offer: protocol.Routes{Subnets: []netip.Prefix{netip.MustParsePrefix("192.168.7.0/24")}}},
			"--advertise-exit":   {Offer: protocol.Routes{Exit: true}},
			"--exit-node":        {Exit: "nas"},
		} {
			if err := c.checkOn(system, true); err == nil || !strings.Contains(err.Error(), flag+") is not available on "+system.String()) {
				t.Errorf("%s on %s gives %v", flag, system, err)
			}
			if err := c.checkOn(platform.Linux, true); err != nil {
				t.Errorf("%s on Linux gives %v", flag, err)
			}
		}
		if subnets, proxy := (Config{Accept: true}).checkOn(system, true), (Config{Exit: "nas"}).checkOn(system, false); subnets != nil || proxy != nil {
			t.Errorf("on %s accepting subnets gives %v, and an exit in userspace %v", system, subnets, proxy)
		}
	}
}
