package routes

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// allBut grants everything to everyone but one member.
type allBut peer.ID

func (g allBut) MayRoute(p peer.ID, _ netip.Prefix) bool { return p != peer.ID(g) }
func (g allBut) MayExit(p peer.ID) bool                  { return p != peer.ID(g) }

func prefix(text string) netip.Prefix { return netip.MustParsePrefix(text) }

func offering(subnets ...string) (offer protocol.Routes) {
	for _, text := range subnets {
		offer.Subnets = append(offer.Subnets, prefix(text))
	}
	return offer
}

func newSituation(c Config, offers map[peer.ID]protocol.Routes) *situation {
	return &situation{
		Config: c, self: "self", grants: allBut("rogue"), offers: offers, overlay: []netip.Prefix{prefix("10.1.0.1/24")},
		lans: []platform.LAN{
			{Prefix: prefix("192.168.1.0/24"), OnLink: true}, {Prefix: prefix("2001:db8:1::/64"), OnLink: true},
			{Prefix: prefix("172.16.0.0/16")}, {Prefix: prefix("203.0.113.0/24")}, {Prefix: prefix("128.0.0.0/1"), OnLink: true},
			{Prefix: prefix("198.51.100.0/24"), OnLink: true},
		},
		addresses: []netip.Prefix{prefix("192.168.1.7/24"), prefix("2001:db8:1::7/64")},
	}
}

func TestWhichSubnetsAreUsed(t *testing.T) {
	for subnet, want := range map[string]State{
		"192.168.2.0/24": types.RouteInUse, "192.168.0.0/16": types.RouteInUse, "172.16.5.0/24": types.RouteInUse, "10.0.0.0/8": types.RouteInUse,
		"192.168.1.0/24": types.RouteLocal, "192.168.1.1/32": types.RouteLocal, "172.16.0.0/16": types.RouteLocal, "10.1.0.0/25": types.RouteLocal, "10.9.1.0/24": types.RouteLocal,
	} {
		in := newSituation(Config{Accept: true, Offer: offering("10.9.0.0/16")}, map[peer.ID]protocol.Routes{"a": offering(subnet)})
		out := choose(in)
		i := slices.IndexFunc(out.status.Subnets, func(r Route) bool { return r.Subnet == prefix(subnet) })
		if got := out.status.Subnets[i].State; got != want || (len(out.plan.Routes) == 1) != (want == types.RouteInUse) {
			t.Errorf("%s is %s with the routes %v, want %s", subnet, got, out.plan.Routes, want)
		}
	}
}

func TestNothingIsUsedUnaskedOrUngranted(t *testing.T) {
	offer := protocol.Routes{Subnets: offering("192.168.2.0/24").Subnets, Exit: true}
	for name, in := range map[string]*situation{
		"not asked":     newSituation(Config{}, map[peer.ID]protocol.Routes{"a": offer}),
		"not granted":   newSituation(Config{Accept: true, Exit: "rogue"}, map[peer.ID]protocol.Routes{"rogue": offer}),
		"someone other": newSituation(Config{Accept: true, AcceptFrom: []string{"b"}, Exit: "b"}, map[peer.ID]protocol.Routes{"a": offer}),
	} {
		in.exits, in.trusted = listOf(in.Exit), []peer.ID{"b"}
		out := choose(in)
		for subnet, routers := range out.subnets.Routers {
			if len(routers) > 0 {
				t.Errorf("%s: %s goes to %v", name, subnet, routers)
			}
		}
		if out.plan.UseExit != (in.Exit != "") {
			t.Errorf("%s: the host's traffic is held back: %v", name, out.plan.UseExit)
		}
	}
}

func TestANamedRouterThatOffersNothingIsWarnedOf(t *testing.T) {
	for id, want := range map[peer.ID]int{"a": 0, "self": 0, "b": 1, "": 1} {
		in := newSituation(Config{Accept: true, AcceptFrom: []string{"nas"}}, map[peer.ID]protocol.Routes{"a": offering("192.168.2.0/24")})
		in.trusted = []peer.ID{id}
		if got := choose(in).warnings; len(got) != want {
			t.Errorf("where the name stands for %q, the warnings are %v", string(id), got)
		}
	}
}

func TestARouterIsKeptWhileItAnswers(t *testing.T) {
	subnet := "192.168.2.0/24"
	in := newSituation(Config{Accept: true}, map[peer.ID]protocol.Routes{"b": offering(subnet)})
	step := func(why string, answers map[peer.ID]bool, want peer.ID, state State) {
		in.answers = answers
		out := choose(in)
		if in.current = out.current; out.subnets.Routers[prefix(subnet)][0] != want || out.status.Subnets[0].State != state {
			t.Errorf("%s: %+v, want %s %s", why, out.status.Subnets[0], string(want), state)
		}
	}
	step("alone", nil, "b", types.RouteInUse)
	in.offers["a"], in.offers["c"] = offering(subnet), offering(subnet)
	step("newcomers", map[peer.ID]bool{"a": true, "b": true}, "b", types.RouteInUse)
	step("our own uplink is down", map[peer.ID]bool{"a": false, "b": false, "c": false}, "b", types.RouteUnreachable)
	step("it is dead", map[peer.ID]bool{"a": false, "b": false, "c": true}, "c", types.RouteInUse)
	step("it is back", map[peer.ID]bool{"b": true, "c": true}, "c", types.RouteInUse)
}

func TestAFloodOfOffersIsCutOffAndDisplacesNothing(t *testing.T) {
	kept := prefix("192.168.2.0/24")
	in := newSituation(Config{Accept: true}, map[peer.ID]protocol.Routes{"a": {Subnets: []netip.Prefix{kept}}})
	in.current = choose(in).current
	for i := range byte(10) {
		var offer protocol.Routes
		for j := range byte(protocol.MaxRoutes) {
			offer.Subnets = append(offer.Subnets, netip.PrefixFrom(netip.AddrFrom4([4]byte{11, i, j}), 24))
		}
		in.offers[peer.ID([]byte{i})] = offer
	}
	if out := choose(in); len(out.plan.Routes) != MaxSubnets || !slices.Contains(out.plan.Routes, kept) || out.warnings[0].Code != "too-many-routes" {
		t.Errorf("%d routes, with the warnings %v", len(out.plan.Routes), out.warnings)
	}
}

func TestOnlyTheHostsOwnAndPrivateNetworksPassBesideAnExit(t *testing.T) {
	direct := choose(newSituation(Config{Exit: "a"}, nil)).plan.Direct
	for subnet, want := range map[string]bool{
		"192.168.1.0/24": true, "2001:db8:1::/64": true, "172.16.0.0/16": true,
		"203.0.113.0/24": false, "128.0.0.0/1": false, "198.51.100.0/24": false,
	} {
		if slices.Contains(direct, prefix(subnet)) != want {
			t.Errorf("%s passes beside the exit: %v", subnet, !want)
		}
	}
}

func TestARouteThatMerelyHoldsTheHostsAddressDoesNotPassBesideAnExit(t *testing.T) {
	for _, c := range []struct {
		address, route string
		direct         bool
	}{
		{"172.16.0.7/24", "172.0.0.0/8", false},
		{"192.168.1.7/8", "192.0.0.0/8", false},
		{"100.64.0.7/9", "100.0.0.0/9", false},
		{"203.0.113.7/24", "203.0.0.0/8", false},
		{"2001:db8:1::7/64", "2001:db8::/32", false},
		{"172.16.0.7/24", "172.16.0.0/12", true},
		{"203.0.113.7/24", "203.0.113.0/24", true},
		{"2001:db8:1::7/128", "2001:db8:1::/64", true},
	} {
		in := newSituation(Config{Exit: "a"}, nil)
		in.addresses, in.lans = []netip.Prefix{prefix(c.address)}, []platform.LAN{{Prefix: prefix(c.route), OnLink: true}}
		if slices.Contains(choose(in).plan.Direct, prefix(c.route)) != c.direct {
			t.Errorf("at %s, %s passes beside the exit: %v", c.address, c.route, !c.direct)
		}
	}
}

func TestAnExitOpensItsLANOnlyIfThatIsOffered(t *testing.T) {
	in := newSituation(Config{Offer: protocol.Routes{Exit: true, Subnets: offering("10.0.0.0/8").Subnets}}, nil)
	in.shielded, in.addresses = true, []netip.Prefix{prefix("203.0.113.7/24")}
	served := choose(in).subnets.Served
	for subnet, want := range map[string]bool{
		"0.0.0.0/0": true, "::/0": true, "10.0.0.0/8": true,
		"192.168.0.0/16": false, "169.254.0.0/16": false, "2001:db8:1::/64": false, "203.0.113.7/32": false,
	} {
		if got, listed := served[prefix(subnet)]; !listed || got != want {
			t.Errorf("%s is served: %v (listed: %v)", subnet, got, listed)
		}
	}
}

func TestANameStaysWithTheMemberThatFirstOfferedUnderIt(t *testing.T) {
	offers, names := map[peer.ID]protocol.Routes{"a": {Exit: true}, "b": {Exit: true}}, memberNames{}
	for _, holder := range []peer.ID{"a", "b"} {
		resolve := func(string) (peer.ID, error) { return holder, nil }
		if got, _ := names.find("Gateway", resolve, offers); got != "a" {
			t.Errorf("while %q holds the name, it stands for %q", string(holder), string(got))
		}
	}
}

func TestARouterLeadsIntoNoOtherNetworkOfItsHost(t *testing.T) {
	in := newSituation(Config{Offer: offering("10.0.0.0/8", "10.2.0.0/25")}, nil)
	in.lans = append(in.lans, platform.LAN{Prefix: prefix("10.2.0.0/24"), Interface: "evpn-work", OnLink: true})
	in.egress = map[netip.Prefix][]string{prefix("10.0.0.0/8"): {"eth0", "evpn-work"}, prefix("10.2.0.0/25"): {"evpn-work"}}
	out := choose(in)
	want := map[netip.Prefix]bool{prefix("10.0.0.0/8"): true, prefix("10.2.0.0/24"): false}
	if !maps.Equal(out.subnets.Served, want) || len(out.warnings) != 1 || out.warnings[0].Code != "offer-withdrawn" {
		t.Errorf("it serves %v, and warns %v", out.subnets.Served, out.warnings)
	}
}
