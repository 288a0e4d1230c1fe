package reach

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/transport"
)

// These tests only compute: nothing is sent to the addresses in them.

const circuitVia = "/p2p/12D3KooWA4Xop1JaT3MHxwYMkCepYsv4iPVopMXwCz5iHYdBfeSB/p2p-circuit"

func addrs(texts ...string) (list []ma.Multiaddr) {
	for _, text := range texts {
		if at, err := netip.ParseAddrPort(text); err == nil {
			list = append(list, transport.Addr(transport.QUIC, at))
		} else {
			list = append(list, ma.StringCast(text))
		}
	}
	return list
}

// homeReachability is 192.168.1.2, behind 203.0.113.1, on port 7.
func homeReachability() *reachability {
	inside := netip.MustParsePrefix("192.168.1.2/24")
	p := &reachability{
		host: platform.Underlay{Subnets: []netip.Prefix{inside}, Route4: platform.DefaultRoute{Source: inside.Addr()}},
		seen: outside{endpoints: []netip.AddrPort{netip.MustParseAddrPort("203.0.113.1:7")}},
	}
	listening, _ := planPorts(nil, 7)
	p.derive(listening, nil)
	return p
}

func TestOrderOfRoutes(t *testing.T) {
	for name, c := range map[string]struct {
		relay      bool
		have, want []string
	}{
		"the LAN first":        {false, []string{"203.0.113.1:9", circuitVia, "192.168.1.3:9"}, []string{"192.168.1.3:9", circuitVia, "203.0.113.1:9"}},
		"another home's LAN":   {false, []string{"203.0.113.2:9", "192.168.1.3:9", circuitVia}, []string{circuitVia, "203.0.113.2:9", "192.168.1.3:9"}},
		"a public member":      {true, []string{circuitVia, "/ip4/203.0.113.2/tcp/9", "203.0.113.2:9"}, []string{"203.0.113.2:9", "/ip4/203.0.113.2/tcp/9", circuitVia}},
		"a routed private net": {false, []string{circuitVia, "10.9.0.1:9"}, []string{"10.9.0.1:9", circuitVia}},
		"places to stay out of": {false, []string{
			"192.168.1.2:7", "127.0.0.1:9", "169.254.7.7:80", "224.0.0.1:9", "255.255.255.255:9", "[fe80::1]:9", "10.0.0.1:0",
			"/ip4/127.0.0.1/tcp/9" + circuitVia,
		}, nil},
	} {
		routes := homeReachability().plan("peer", contact{Member: Member{Advert: Advert{Relay: c.relay}}}, addrs(c.have...))
		slices.SortStableFunc(routes, func(a, b transport.Route) int { return int(a.Delay - b.Delay) })
		var got []ma.Multiaddr
		for _, route := range routes {
			got = append(got, route.Addr)
		}
		if !sameAddrs(got, addrs(c.want...)) {
			t.Errorf("%s: got %v", name, routes)
		}
	}
}

func TestWeighSightings(t *testing.T) {
	for _, c := range []struct{ seen, want string }{
		{"203.0.113.1:7", "[203.0.113.1:7] ordinary"},
		{"203.0.113.1:50", "[203.0.113.1:50] unknown"},
		{"203.0.113.1:50 203.0.113.1:50 203.0.113.1:51", "[203.0.113.1:50] ordinary"},
		{"203.0.113.1:50 203.0.113.1:51", "[203.0.113.1:7] symmetric"},
		{"192.168.1.2:7 127.0.0.1:7 0.0.0.0:7", "[] unknown"},
		{"203.0.113.9:7 203.0.113.9:7 203.0.113.1:7 203.0.113.2:7", "[203.0.113.1:7 203.0.113.9:7] ordinary"},
	} {
		var all []observation
		for text := range strings.FieldsSeq(c.seen) {
			all = append(all, observation{netip.MustParseAddrPort(text), true})
		}
		if got := weigh(all, homeReachability().host, 7, outside{}); fmt.Sprint(got.endpoints, " ", got.nat) != c.want {
			t.Errorf("%s: got %v %s, want %s", c.seen, got.endpoints, got.nat, c.want)
		}
	}
}

func TestPlanPorts(t *testing.T) {
	for given, want := range map[string]string{
		"/ip4/0.0.0.0/tcp/443/ws":                          "[0.0.0.0:7] [0.0.0.0:443] [0.0.0.0:443]",
		"/ip4/10.0.0.1/tcp/0 /ip4/10.0.0.1/tcp/0/ws":       "[10.0.0.1:7] [10.0.0.1:7] [10.0.0.1:7]",
		"/ip4/0.0.0.0/udp/9/quic-v1 /ip6/::/udp/9/quic-v1": "[0.0.0.0:9 [::]:9] [] []",
		"/ip4/0.0.0.0/udp/9/quic-v1 /ip6/::/udp/8/quic-v1": "a second UDP address",
		"/ip4/0.0.0.0/udp/9/quic-v1/webtransport":          "is not an IP address followed by",
		"/dns/example.org/tcp/9":                           "is not an IP address followed by",
		"/ip4/0.0.0.0/tcp/443/wss":                         "is not an IP address followed by",
	} {
		if p, err := planPorts(addrs(strings.Fields(given)...), 7); !strings.Contains(fmt.Sprint(p.udp, p.tcp, p.web, err), want) {
			t.Errorf("%s: got %v, %v", given, p, err)
		}
	}
}

// seekFor runs the seeker's choices on a fake clock against peers that never
// answer, and returns how often each was dialled.
func seekFor(b *addressBook, links int, span time.Duration) map[peer.ID]int {
	dials, budget := map[peer.ID]int{}, rate.NewLimiter(rate.Every(missingEvery), missingBurst)
	for end := time.Now().Add(span); time.Now().Before(end); {
		due, wait := b.due(situation{now: time.Now(), links: links}, budget)
		for _, p := range due {
			dials[p]++
			b.dialled(p, errors.New("no answer"), links == 0)
		}
		if len(due) == 0 {
			time.Sleep(min(wait, time.Until(end)))
		}
	}
	return dials
}

func TestWhomTheSeekerDials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		somewhere := addrs("203.0.113.2:9")
		b := &addressBook{contacts: map[peer.ID]*contact{"bootstrap": {given: somewhere}}}
		members := map[peer.ID]Member{"live": {Advert: Advert{Addrs: somewhere}, Live: true}}
		for i := range 100 {
			members[peer.ID(fmt.Sprint("gone", i))] = Member{Advert: Advert{Addrs: somewhere}}
		}
		b.setMembers(members)
		b.hear("rumour", somewhere)

		seekFor(b, 8, 24*time.Hour)
		if b.contacts["rumour"] != nil {
			t.Error("a peer that never answered is still in the address book")
		}
		day, missing := seekFor(b, 8, 24*time.Hour), 0
		for p, count := range day {
			if strings.HasPrefix(string(p), "gone") {
				missing += count
			}
		}
		if day["live"] > 0 || day["bootstrap"] < 280 || day["bootstrap"] > 300 || missing < 90 || missing > 96+missingBurst {
			t.Errorf("in a day: live %d, bootstrap %d, missing %d", day["live"], day["bootstrap"], missing)
		}
		if alone := seekFor(b, 0, time.Second); alone["live"] == 0 {
			t.Error("a node that is alone does not try the live members")
		}
	})
}

func TestHearsayIsBounded(t *testing.T) {
	b := &addressBook{contacts: map[peer.ID]*contact{"bootstrap": {given: addrs("203.0.113.2:9")}, "member": {member: true}}}
	for i := range 2 * maxStrangers {
		b.hear(peer.ID(fmt.Sprint(i)), addrs("203.0.113.2:9"))
		b.hear("member", addrs(fmt.Sprint("203.0.113.2:", i+1)))
	}
	if len(b.contacts) != maxStrangers+2 || len(b.contacts["member"].heard) > maxAddrs || b.contacts["0"] != nil {
		t.Errorf("%d contacts, and %d addresses of one", len(b.contacts), len(b.contacts["member"].heard))
	}
}

func TestWhoseClockIsWrong(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		offsets []time.Duration
		want    string
	}{
		{nil, ""},
		{[]time.Duration{time.Minute}, ""},
		{[]time.Duration{0, day}, ""},
		{[]time.Duration{-day, 0}, ""},
		{[]time.Duration{3 * day}, "3 days ahead of that of"},
		{[]time.Duration{-day, 0, -day}, "24 hours behind the other members'"},
	} {
		var links []link.Info
		for _, offset := range c.offsets {
			links = append(links, link.Info{ClockOffset: offset})
		}
		if got := describeSkew(links, nil); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%v: %q", c.offsets, got)
		}
	}
}

// FuzzRoutes feeds the planner what a member could put in its record.
func FuzzRoutes(f *testing.F) {
	for _, seed := range []string{"/ip4/10.0.0.1/udp/1/quic-v1", circuitVia, "/dnsaddr/example.org", "/ip6zone/x/ip6/fe80::1/tcp/1", "/tcp/1/p2p-circuit"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, route := range homeReachability().plan("peer", contact{}, ParseAddrs([]string{text})) {
			if at, isIP := transport.Endpoint(route.Addr); isIP && !at.Addr().IsGlobalUnicast() {
				t.Fatalf("would dial %s", route.Addr)
			}
		}
	})
}

func TestACrowdOnTheLANIsMetAFewAtATime(t *testing.T) {
	for links, want := range map[int]int{0: fewLinks, fewLinks: 1} {
		b := &addressBook{contacts: map[peer.ID]*contact{}}
		for i := range 100 {
			b.hear(peer.ID(fmt.Sprint(i)), addrs("192.168.1.3:9"))
		}
		s := situation{now: time.Now().Add(newsGrace), links: links}
		for range 2 {
			due, wait := b.due(s, nil)
			if again, _ := b.due(s, nil); len(due) != want || len(again) > 0 || wait != meetEvery {
				t.Errorf("with %d links: %d dials, then %d, and a wait of %v", links, len(due), len(again), wait)
			}
			s.now = s.now.Add(wait)
		}
	}
}

func TestOnlyALargeNetworkPutsOffItsDHTRounds(t *testing.T) {
	for members, want := range map[int]time.Duration{1: 0, 4: 0, 5: 30 * time.Second, 100: 48 * time.Minute, 10000: 2 * time.Hour} {
		if got := turn(members, 0.5); got != want {
			t.Errorf("%d members: %v, want %v", members, got, want)
		}
	}
}

func FuzzKnownAddresses(f *testing.F) {
	f.Add("/ip4/203.0.113.2/udp/9/quic-v1,/dns/a/tcp/443/wss,/ip4/0.0.0.0/tcp/0," + circuitVia)
	f.Fuzz(func(t *testing.T, list string) {
		parsed := ParseAddrs(strings.Split(list, ","))
		if again := ParseAddrs(FormatAddrs(parsed)); len(parsed) > maxAddrs || !sameAddrs(parsed, again) {
			t.Fatalf("%v is read back as %v", parsed, again)
		}
	})
}

func TestTheOutsideAddressWaitsForACircuit(t *testing.T) {
	local, outside := ma.StringCast("/ip4/192.168.1.2/udp/9/quic-v1"), ma.StringCast("/ip4/192.0.0.131/udp/9/quic-v1")
	for name, c := range map[string]struct {
		reachability
		published bool
	}{
		"at first":       {reachability{}, false},
		"with a circuit": {reachability{circuits: []ma.Multiaddr{ma.StringCast("/p2p-circuit")}}, true},
		"after the wait": {reachability{waited: true}, true},
		"once reached":   {reachability{proved: true}, true},
	} {
		c.local, c.direct = []ma.Multiaddr{local}, []ma.Multiaddr{outside, local}
		if got := c.advertised(); ma.Contains(got, outside) != c.published || !ma.Contains(got, local) {
			t.Errorf("%s it publishes %v", name, got)
		}
	}
}
