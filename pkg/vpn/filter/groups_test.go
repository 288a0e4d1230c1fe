package filter

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mudler/edgevpn/pkg/trust/policy"
)

func (e ends) group() netip.Addr {
	if e.here.Is4() {
		return netip.MustParseAddr("239.255.255.250")
	}
	return netip.MustParseAddr("ff02::c")
}

func TestAGroupsPacketsAndTheirAnswersFollowTheRules(t *testing.T) {
	const rule = "{from: host, to: peer, ports: [udp/1900]}"
	bothFamilies(t, func(t *testing.T, e ends) {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, rule)
			search, answer := ip(e.here, e.group(), policy.UDP, ports(5000, 1900, 0)), e.in(policy.UDP, ports(40000, 5000, 0))
			if f.ToGroup("third", search) || f.ToGroup("peer", ip(e.here, e.group(), policy.UDP, ports(5000, 1901, 0))) {
				t.Error("a packet goes where no rule allows it")
			}
			f.want(false, "an answer to nothing", answer)
			if !f.ToGroup("peer", search) {
				t.Error("the search does not go")
			}
			f.want(true, "the answer", answer)
			f.want(false, "an answer to another port", e.in(policy.UDP, ports(1900, 5001, 0)))
			f.want(false, "another protocol", e.in(policy.TCP, ports(1900, 5000, tcpACK)))
			f.want(false, "a packet to the group", ip(e.there, e.group(), policy.UDP, ports(1900, 5000, 0)))
			if f.Inbound("third", answer, false) {
				t.Error("a member that was not asked may answer")
			}
			f.apply("{from: host, to: third}")
			f.want(false, "an answer after the rule has gone", answer)
			f.apply(rule)
			time.Sleep(answerTime + time.Second)
			f.want(false, "a late answer", answer)
		})
	})
}

func TestFragmentsForAGroupFollowTheFirst(t *testing.T) {
	bothFamilies(t, func(t *testing.T, e ends) {
		f, out := newFixture(t, "{from: host, to: peer, ports: [udp/1900]}"), ends{here: e.group(), there: e.here}
		for port, goes := range map[uint16]bool{1900: true, 1901: false} {
			if f.ToGroup("peer", out.fragment(policy.UDP, port, 0, ports(5000, port, 0))) != goes ||
				f.ToGroup("peer", out.fragment(policy.UDP, port, 24, make([]byte, 8))) != goes {
				t.Errorf("want the fragments for port %d to go: %t", port, goes)
			}
		}
	})
}
