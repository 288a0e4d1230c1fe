package address

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"
)

func nowhere(netip.Addr) bool { return false }

func TestPickingFillsASubnetExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		subnet := netip.PrefixFrom(netip.MustParseAddr("10.255.255.255"), rapid.IntRange(25, 30).Draw(t, "bits")).Masked()
		seed, all := rapid.String().Draw(t, "seed"), members{}
		for {
			a, ok := all.pick(subnet, peer.ID(fmt.Sprint(seed, len(all))), nowhere, nowhere)
			if !ok {
				break
			}
			if all[a].holds || CheckAddress(netip.PrefixFrom(a, subnet.Bits())) != nil || !subnet.Contains(a) {
				t.Fatalf("picked %v in %v", a, subnet)
			}
			all[a] = member{holds: true}
		}
		if want := 1<<(32-subnet.Bits()) - 2; len(all) != want {
			t.Fatalf("%v is full with %d addresses, want %d", subnet, len(all), want)
		}
	})
}

func TestADeadMembersAddressIsTheLastResort(t *testing.T) {
	subnet := netip.MustParsePrefix("10.1.0.0/30")
	first, _ := members{}.pick(subnet, "self", nowhere, nowhere)
	all := members{first: {holds: false}}
	second, _ := all.pick(subnet, "self", nowhere, nowhere)
	all[second] = member{holds: true}
	if last, ok := all.pick(subnet, "self", nowhere, nowhere); second == first || last != first || !ok {
		t.Errorf("picked %v, %v and %v", first, second, last)
	}
}

func TestAVacatedAddressIsTheLastResort(t *testing.T) {
	subnet := netip.MustParsePrefix("10.1.0.0/30")
	first, _ := members{}.pick(subnet, "self", nowhere, nowhere)
	vacated := func(a netip.Addr) bool { return a == first }
	second, _ := members{}.pick(subnet, "self", nowhere, vacated)
	if last, ok := (members{second: {holds: true}}).pick(subnet, "self", nowhere, vacated); second == first || last != first || !ok {
		t.Errorf("picked %v, %v and %v", first, second, last)
	}
}

func TestCommonSubnet(t *testing.T) {
	for want, users := range map[string][]string{
		"10.5.0.0/24":    {"a 10.5.0.1/24", "b 10.5.0.2/24", "c 10.6.0.1/24", "c 10.6.0.2/24", "c 10.6.0.3/24"},
		"10.7.0.0/16":    {"self 10.1.0.1/24", "a 10.7.0.1/16"},
		"172.29.1.0/24":  {"a 10.1.0.1/24", "b 172.29.1.1/24"},
		"invalid Prefix": {"self 10.1.0.1/24", "a 198.51.100.1/24", "dead 10.2.0.1/24"},
	} {
		all := members{}
		for _, user := range users {
			var owner, address string
			if _, err := fmt.Sscan(user, &owner, &address); err != nil {
				t.Fatal(err)
			}
			p := netip.MustParsePrefix(address)
			all[p.Addr()] = member{owner: peer.ID(owner), subnet: p.Masked(), live: owner != "dead"}
		}
		if got, _ := all.commonSubnet("self"); got.String() != want {
			t.Errorf("%q: got %v, want %v", users, got, want)
		}
	}
}

func TestWhichLANsClash(t *testing.T) {
	for _, c := range []struct {
		lan           string
		routed, clash bool
	}{
		{"10.1.0.0/24", false, true}, {"10.0.0.0/8", false, true}, {"10.1.0.0/28", false, true}, {"10.1.0.0/24", true, true},
		{"10.1.0.128/25", false, false}, {"10.2.0.0/24", false, false}, {"10.0.0.0/8", true, false}, {"0.0.0.0/0", true, false},
	} {
		lans := LANs{{Prefix: netip.MustParsePrefix(c.lan), Routed: c.routed}}
		if _, clash := lans.clash(netip.MustParsePrefix("10.1.0.5/24")); clash != c.clash {
			t.Errorf("%+v: clash is %v", c, clash)
		}
	}
}
