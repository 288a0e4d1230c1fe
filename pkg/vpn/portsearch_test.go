package vpn

import (
	"net/netip"
	"testing"

	"github.com/mudler/edgevpn/pkg/node/nodetest"
)

func TestASearchNeedsAWitness(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 3)
	a, b, relay := m[0], m[1], m[2]
	a.waitDirect(t, relay)
	relay.waitDirect(t, b)
	home, atRelay := netip.MustParseAddrPort("192.0.2.1:4001"), relay.remotes.find(b.node.ID())
	relay.post(atRelay, func(c *controller) { c.outside = home })
	nodetest.Wait(t, "the relay to know the address", func() bool { return atRelay.lastReport().outside == home })

	s := &portSearch{v: a.VPN, peer: a.remotes.find(b.node.ID())}
	witnessed := func(at netip.Addr) bool {
		return s.isWitnessed(t.Context(), at, []*remote{a.remotes.find(relay.node.ID())})
	}
	nodetest.Wait(t, "the relay to confirm it", func() bool { return witnessed(home.Addr()) })
	if witnessed(home.Addr().Next()) {
		t.Error("the relay confirmed an address that it has not seen")
	}
}
