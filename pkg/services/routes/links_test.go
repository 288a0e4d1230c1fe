package routes

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestAnOfferNeedsAWayThere(t *testing.T) {
	up := func(names ...string) (all platform.Interfaces) {
		for _, name := range names {
			all = append(all, platform.Interface{Interface: net.Interface{Name: name, Flags: net.FlagRunning}})
		}
		return all
	}
	var (
		uplink = platform.Route{To: prefix("0.0.0.0/0"), Interface: "wan"}
		lan    = platform.Route{To: prefix("192.168.5.0/24"), Interface: "lan", OnLink: true}
		offer  = protocol.Routes{Subnets: offering("192.168.5.0/24", "192.168.0.0/16").Subnets, Exit: true}
		known  = links{}
	)
	for _, step := range []struct {
		name   string
		all    platform.Interfaces
		routes []platform.Route
		want   []string // for the LAN, the wider subnet and the internet
	}{
		{"behind the gateway", up("wan"), []platform.Route{uplink}, []string{"wan", "wan", "wan"}},
		{"on the link", up("wan", "lan"), []platform.Route{uplink, lan}, []string{"lan", "lan wan", "wan"}},
		{"without carrier", up("wan"), []platform.Route{uplink, lan}, []string{"its interface lan is down", "wan", "wan"}},
		{"without an uplink", up("lan"), []platform.Route{lan}, []string{"lan", "lan", "the host has no route to the internet"}},
		{"without routes", up("lan"), nil, []string{"the host has no route to it", "the host has no route to it", "the host has no route to the internet"}},
	} {
		egress, unrouted := known.survey(offer, step.all, step.routes, nil)
		var got []string
		for _, network := range append(slices.Clone(offer.Subnets), uplink.To) {
			if got = append(got, unrouted[network]); unrouted[network] == "" {
				got[len(got)-1] = strings.Join(egress[network], " ")
			}
		}
		if !slices.Equal(got, step.want) {
			t.Errorf("%s: %q, want %q", step.name, got, step.want)
		}
	}
}

func TestWhatCountsAsAWayOut(t *testing.T) {
	all := platform.Interfaces{{Interface: net.Interface{Name: "up", Flags: net.FlagRunning}}, {Interface: net.Interface{Name: "down"}}}
	by := func(name, to string) []platform.Route { return []platform.Route{{To: prefix(to), Interface: name}} }
	v4, known := prefix("0.0.0.0/0"), links{}
	for _, step := range []struct {
		name              string
		routes, selective []platform.Route
		want              string
	}{
		{"only ever IPv6", by("up", "::/0"), nil, noWayOut},
		{"a split default route", by("up", "8.0.0.0/7"), nil, ""},
		{"IPv6 is left", by("up", "::/0"), nil, lostIPv4},
		{"one public network", by("up", "198.51.100.0/24"), nil, noWayOut},
		{"one of two uplinks", []platform.Route{{To: v4, Multipath: []string{"down", "up"}}}, nil, ""},
		{"no uplink of two", []platform.Route{{To: v4, Multipath: []string{"down", "down"}}}, nil, noWayOut},
		{"another table's", nil, by("up", "0.0.0.0/0"), ""},
		{"another table's, without carrier", nil, by("down", "0.0.0.0/0"), noWayOut},
		{"another VPN's peers", nil, by("up", "100.64.0.0/10"), noWayOut},
	} {
		if _, unrouted := known.survey(protocol.Routes{Exit: true}, all, step.routes, step.selective); unrouted[v4] != step.want {
			t.Errorf("%s: %q, want %q", step.name, unrouted[v4], step.want)
		}
	}
}

func TestAnExitIsOfferedWithOneFamilyButNotWithABarredIPv4(t *testing.T) {
	v4, v6 := prefix("0.0.0.0/0"), prefix("::/0")
	for name, c := range map[string]struct {
		unrouted, obstacles platform.Obstacles
		served              []netip.Prefix
	}{
		"no IPv6":     {unrouted: platform.Obstacles{v6: noWayOut}, served: []netip.Prefix{v4}},
		"no IPv4":     {unrouted: platform.Obstacles{v4: noWayOut}, served: []netip.Prefix{v6}},
		"lost IPv4":   {unrouted: platform.Obstacles{v4: lostIPv4}},
		"barred IPv6": {obstacles: platform.Obstacles{v6: "barred"}, served: []netip.Prefix{v4}},
		"barred IPv4": {obstacles: platform.Obstacles{v4: "barred"}},
		"neither":     {unrouted: platform.Obstacles{v4: noWayOut, v6: noWayOut}},
	} {
		in := newSituation(Config{Offer: protocol.Routes{Exit: true}}, nil)
		in.unrouted, in.obstacles = c.unrouted, c.obstacles
		out := choose(in)
		served := slices.DeleteFunc([]netip.Prefix{v4, v6}, func(p netip.Prefix) bool { return !out.subnets.Served[p] })
		if offered := len(c.served) > 0; !slices.Equal(served, c.served) || out.offer.Exit != offered || (len(out.warnings) == 0) != offered || !out.plan.OfferExit {
			t.Errorf("%s: serves %v, offers %v, warns %v", name, served, out.offer, out.warnings)
		}
	}
}
