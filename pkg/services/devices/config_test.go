package devices

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/reach"
)

func TestEndpointsAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]endpoint{
		"": {}, ":4500": {"", 4500}, "  VPN.Example.com. \r\n": {"vpn.example.com", 0}, "203.0.113.7:443": {"203.0.113.7", 443},
		"2001:DB8::1": {"2001:db8::1", 0}, "[2001:db8::1]": {"2001:db8::1", 0}, "[2001:db8::1]:53": {"2001:db8::1", 53},
	} {
		if got, err := parseEndpoint(typed); err != nil || got != want {
			t.Errorf("%q gives %v, %v", typed, got, err)
		}
	}
	for _, typed := range []string{"a:0", "a:65536", "a:", "0.0.0.0", "fe80::1%eth0", "51820", "203.0.113", "https://a", "a\nPostUp = b", "hub.edgevpn.internal"} {
		if got, err := parseEndpoint(typed); err == nil {
			t.Errorf("%q gives %v", typed, got)
		}
	}
}

// wg-quick runs commands that its file names, so an endpoint must stay one word of one line.
func FuzzEndpoint(f *testing.F) {
	f.Add("[::1]:53")
	f.Add("example.org #")
	f.Fuzz(func(t *testing.T, typed string) {
		if e, err := parseEndpoint(typed); err == nil && strings.Trim(e.String(), "abcdefghijklmnopqrstuvwxyz0123456789.:[]-_") != "" {
			t.Errorf("%q gives %q", typed, e)
		}
	})
}

func TestTheEndpointFollowsTheGatewaysPlace(t *testing.T) {
	lan, public := netip.MustParseAddr("192.168.1.2"), netip.MustParseAddr("203.0.113.7")
	for _, c := range []struct {
		place  reach.Whereabouts
		mapped netip.AddrPort
		want   string
		how    reachability
	}{
		{place: reach.Whereabouts{Local: public}, want: "203.0.113.7:51820", how: reachable},
		{place: reach.Whereabouts{Local: public, Announced: "example.org"}, want: "example.org:51820", how: reachable},
		{place: reach.Whereabouts{Local: lan, Announced: "example.org"}, want: "example.org:51820", how: ifForwarded},
		{place: reach.Whereabouts{Local: lan}, mapped: netip.AddrPortFrom(public, 7), want: "203.0.113.7:7", how: reachable},
		{place: reach.Whereabouts{Local: lan, Seen: public, Forwarded: true}, want: "203.0.113.7:51820", how: ifForwarded},
		// The router is itself behind the carrier's NAT.
		{place: reach.Whereabouts{Local: lan, Seen: public}, mapped: netip.MustParseAddrPort("100.64.0.9:7"), want: "192.168.1.2:51820", how: unreachable},
	} {
		if got, how := findEndpoint(c.place, DefaultPort, c.mapped); got.String() != c.want || how != c.how {
			t.Errorf("%+v gives %v, %v", c, got, how)
		}
	}
}

func TestKeysAsPeoplePasteThem(t *testing.T) {
	want := PublicKey(NewKey())
	for _, typed := range []string{want.String(), " " + want.String() + "\r\n", strings.TrimSuffix(want.String(), "=")} {
		var got types.WireGuardKey
		if err := got.UnmarshalText([]byte(typed)); err != nil || got != want {
			t.Errorf("%q gives %v, %v", typed, got, err)
		}
	}
}
