package routes

import (
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// The kernel cuts a super-packet with more segments than the interface takes into single packets, at half the speed.
func TestARouterTakesSuperPacketsOfAnySize(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{{"--advertise-routes", office}, {"--router", "10.1.0.1", "--address", "10.1.0.1/24"}} {
		t.Run(flags[0], func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			gateway, _ := newSite(l, office, "printer").router("gateway")
			gateway.Start(flags...)
			l.Wait("the limit on segments to be lifted", lab.Patience, func() bool {
				return strings.Contains(gateway.Run("ip", "-details", "link", "show", "edgevpn0"), "gso_max_segs 65535")
			})
		})
	}
}
