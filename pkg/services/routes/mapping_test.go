package routes

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func mapping(lan, offered string) Config {
	return Config{Offer: offering(offered), Real: Mappings{prefix(offered): prefix(lan)}}
}

func TestAMappingIsNoWayRoundTheRoutersGuards(t *testing.T) {
	in := newSituation(mapping("169.0.0.0/8", "11.0.0.0/8"), nil)
	in.lans = append(in.lans, platform.LAN{Prefix: prefix("169.2.0.0/24"), Interface: "evpn-work", OnLink: true})
	want := map[netip.Prefix]bool{prefix("11.0.0.0/8"): true, prefix("11.254.0.0/16"): false, prefix("11.2.0.0/24"): false}
	if served := choose(in).subnets.Served; !maps.Equal(served, want) {
		t.Errorf("it serves %v", served)
	}
	for _, c := range []Config{mapping("10.1.0.0/16", "10.21.0.0/16"), mapping("192.168.1.0/24", "10.1.0.0/24")} {
		if out := choose(newSituation(c, nil)); len(out.offer.Subnets)+len(out.plan.Mapped) > 0 || !strings.Contains(out.warnings[0].Message, "overlay") {
			t.Errorf("%v gives %v and %v", c.Real, out.offer, out.warnings)
		}
	}
	exit := mapping("203.0.113.0/24", "10.21.1.0/24")
	exit.Offer.Exit = true
	if served, listed := choose(newSituation(exit, nil)).subnets.Served[prefix("203.0.113.0/24")]; served || !listed {
		t.Error("an exit serves the real prefix")
	}
}

func TestTheSuggestionIsFreeAndKeepsTheRestOfTheOffer(t *testing.T) {
	in := newSituation(Config{Accept: true}, map[peer.ID]protocol.Routes{
		"a": offering("192.168.1.0/24", "2001:db8:1::/64", "192.168.7.0/24", "10.21.8.0/24"), "b": offering("10.0.0.0/8"),
	})
	in.mappings = map[peer.ID]Mappings{"a": {prefix("10.21.8.0/24"): prefix("192.168.8.0/24")}}
	var commands []string
	for _, route := range choose(in).status.Subnets {
		if route.Advice.Router == "a" {
			commands = append(commands, route.Advice.Command)
		}
	}
	if len(commands) != 2 || commands[0] != commands[1] {
		t.Fatalf("it suggests %q", commands)
	}
	words := strings.Split(strings.TrimPrefix(commands[0], "sudo edgevpn set --advertise-routes "), ",")
	if !slices.Equal(words[2:], []string{"192.168.7.0/24", "192.168.8.0/24=10.21.8.0/24"}) {
		t.Errorf("the rest of the offer becomes %q", words[2:])
	}
	for _, word := range words[:2] {
		lan, offered, _ := strings.Cut(word, "=")
		if free := prefix(offered); checkMapping(prefix(lan), free) != nil || slices.ContainsFunc(in.takenPrefixes(), free.Overlaps) || !free.Addr().IsPrivate() {
			t.Errorf("it suggests %s", word)
		}
	}
	if home := prefix("192.168.1.0/24"); freePrefix(home, "a", nil) == freePrefix(home, "b", nil) {
		t.Error("two homes suggest the same prefix to each other")
	}
}
