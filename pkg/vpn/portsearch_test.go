package vpn

import (
	"net/netip"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/node/nodetest"
)

func TestASearchNeedsAWitness(t *testing.T) {
	t.Parallel()
	m := startMembers(t, 3)
	a, b, relay := m[0], m[1], m[2]
	relay.waitDirect(t, b)
	home, atRelay := netip.MustParseAddrPort("192.0.2.1:4001"), relay.remotes.find(b.node.ID())
	relay.post(atRelay, func(c *controller) { c.outside = home })
	nodetest.Wait(t, "the relay to know the address", func() bool { return atRelay.lastReport().outside == home })

	s := &portSearch{v: a.VPN, peer: a.remotes.get(a.network, b.node.ID())}
	witnessed := func(at netip.Addr) bool {
		return s.isWitnessed(t.Context(), at, []*remote{a.remotes.get(a.network, relay.node.ID())})
	}
	if witnessed(home.Addr().Next()) {
		t.Error("an address passed that the relay, with which there was no session, has not seen")
	}
	nodetest.Wait(t, "the relay to confirm it", func() bool { return witnessed(home.Addr()) })

	// The member is on the relay's LAN, and so behind its router.
	router := netip.MustParseAddrPort("192.0.2.9:4001")
	relay.place.mu.Lock()
	relay.place.observed = []observation{{router, time.Now()}}
	relay.place.mu.Unlock()
	nodetest.Wait(t, "the relay to confirm its own address", func() bool { return witnessed(router.Addr()) })
}

func TestAPeerThatMovesIsSoonSearchedAgain(t *testing.T) {
	at := func(endpoint string) []netip.AddrPort { return []netip.AddrPort{netip.MustParseAddrPort(endpoint)} }
	var record searchRecord
	record.locate(at("192.0.2.1:1"))
	ended := time.Unix(1e9, 0)
	record.ended, record.pause, record.next = ended, longestSearchPause, ended.Add(longestSearchPause)
	for _, step := range []struct {
		endpoint string
		pause    time.Duration
	}{{"192.0.2.1:2", longestSearchPause}, {"10.0.0.1:1", longestSearchPause}, {"[2001:db8::1]:1", longestSearchPause}, {"192.0.2.2:1", failedPause}} {
		if record.locate(at(step.endpoint)); record.next.Sub(ended) != step.pause {
			t.Errorf("after %s the pause is %v, want %v", step.endpoint, record.next.Sub(ended), step.pause)
		}
	}
}
