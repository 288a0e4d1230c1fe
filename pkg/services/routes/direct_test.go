package routes

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestOnlyTheNeighbourhoodOfALeasedAddressPassesBesideAnExit(t *testing.T) {
	for _, c := range []struct{ address, route, want string }{
		{"8.1.2.3/8", "8.0.0.0/8", "8.1.0.0/22"},
		{"8.1.2.3/1", "0.0.0.0/1", "8.1.0.0/22"},
		{"8.1.2.3/24", "8.1.2.0/24", "8.1.2.0/24"},
		{"8.1.2.3/8", "8.8.8.8/32", ""},
		{"192.168.1.7/8", "192.0.0.0/8", "192.168.0.0/16"},
		{"10.9.0.7/8", "10.0.0.0/8", "10.0.0.0/8"},
		{"2001:db8:1::7/32", "2001:db8::/32", "2001:db8:1::/64"},
		{"2001:db8:1::7/64", "2001:db8:2::/64", ""},
		{"2001:db8:1::7/64", "64:ff9b::/96", ""},
		{"192.168.1.7/24", "10.1.0.0/25", ""}, // of the overlay
	} {
		in := newSituation(Config{Exit: "a"}, nil)
		in.addresses = append([]netip.Prefix{prefix(c.address)}, in.overlay...)
		in.lans = []platform.LAN{{Prefix: prefix(c.route), OnLink: true, Learned: true}}
		got := slices.DeleteFunc(choose(in).plan.Direct, func(p netip.Prefix) bool { return slices.Contains(iprange.LinkScope(), p) })
		if want := offering(strings.Fields(c.want)...).Subnets; !slices.Equal(got, want) {
			t.Errorf("at %s with a route to %s, %v passes, want %v", c.address, c.route, got, want)
		}
	}
}

func TestOnlyAnAdministratorsRouteBeatsAnAcceptedSubnet(t *testing.T) {
	const subnet = "10.20.0.0/16"
	for _, route := range []string{subnet, "10.20.5.0/24"} {
		for _, onLink := range []bool{false, true} {
			for _, learned := range []bool{false, true} {
				in := newSituation(Config{Accept: true}, map[peer.ID]protocol.Routes{"a": offering(subnet)})
				in.lans = []platform.LAN{{Prefix: prefix(route), OnLink: onLink, Learned: learned}}
				if plan := choose(in).plan; slices.Contains(plan.Direct, prefix(route)) == learned || learned && len(plan.Routes) != 1 {
					t.Errorf("with %+v, %v go direct and %v into the tunnel", in.lans[0], plan.Direct, plan.Routes)
				}
			}
		}
	}
}

func TestAnExitRefusesItsPublicLANInBothFamilies(t *testing.T) {
	served := choose(newSituation(Config{Offer: protocol.Routes{Exit: true}}, nil)).subnets.Served
	for _, lan := range []string{"198.51.100.0/24", "2001:db8:1::/64"} {
		if open, listed := served[prefix(lan)]; open || !listed {
			t.Errorf("members reach %s", lan)
		}
	}
}

func TestOnlyTheSettingsEndAnAcceptedSubnet(t *testing.T) {
	subnet := prefix("10.20.0.0/16")
	for name, c := range map[string]struct {
		config  Config
		trusted []peer.ID
		closed  bool
	}{
		"its router is gone":         {Config{Accept: true}, nil, true},
		"its router is still named":  {Config{Accept: true, AcceptFrom: []string{"a"}}, []peer.ID{"a"}, true},
		"a name may be its router's": {Config{Accept: true, AcceptFrom: []string{"nas", "b"}}, []peer.ID{"", "b"}, true},
		"only another is named":      {Config{Accept: true, AcceptFrom: []string{"b"}}, []peer.ID{"b"}, false},
		"routes are off":             {Config{}, nil, false},
	} {
		in := newSituation(c.config, nil)
		in.trusted, in.current = c.trusted, map[netip.Prefix]peer.ID{subnet: "a"}
		if plan := choose(in).plan; slices.Contains(plan.Closed, subnet) != c.closed || slices.Contains(plan.Routes, subnet) != c.closed {
			t.Errorf("%s: %v are closed, and %v lead into the tunnel", name, plan.Closed, plan.Routes)
		}
	}
}
