package egress

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/iprange"
)

func ranges(list string) (all []netip.Prefix) {
	for s := range strings.FieldsSeq(list) {
		all = append(all, netip.MustParsePrefix(s))
	}
	return all
}

func TestJudge(t *testing.T) {
	host := surroundings{
		own:     ranges("127.0.0.1/8 203.0.113.7/24 2001:db8:1::7/64"),
		overlay: ranges("10.1.0.1/24 fd12:3456:789a::/48"),
	}
	for _, c := range []struct {
		addrs, allowed string
		want           iprange.Class
	}{
		{"198.51.100.8 2001:db8:2::1 ::ffff:198.51.100.8 64:ff9b::198.51.100.8 172.32.0.0 100.128.0.0", "", iprange.Public},
		{"127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 64:ff9b::127.0.0.1 2002:7f00:1::", "", iprange.Loopback},
		{"169.254.7.7 fe80::1 fe80::1%eth0 ::ffff:169.254.7.7", "", iprange.LinkLocal},
		{"10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.1 198.18.0.1 fd00::1 fec0::1 2002:c0a8:101::", "", iprange.Private},
		{"224.0.0.1 255.255.255.255 192.0.0.8 ff02::1 ::127.0.0.1 64:ff9b:1::1 2001::1", "", iprange.Reserved},
		{"203.0.113.7 ::ffff:203.0.113.7 2001:db8:1::7", "", ownHost},
		{"2001:db8:1::8 203.0.113.8 ::ffff:203.0.113.8 64:ff9b::203.0.113.8", "", ownLAN},
		{"10.1.0.2 fd12:3456:789a::1", "", overlay},

		{"192.168.1.9 ::ffff:192.168.1.9", "192.168.1.0/24", iprange.Public},
		{"203.0.113.8", "203.0.113.0/24", iprange.Public},
		{"192.168.2.9", "192.168.1.0/24", iprange.Private},
		{"::1", "127.0.0.0/8", iprange.Loopback},
		{"127.0.0.1 10.2.0.1 203.0.113.7 fe80::1", "0.0.0.0/0 ::/0", iprange.Public},
		{"10.1.0.2 fd12:3456:789a::1", "10.0.0.0/8 ::/0", overlay},
		{"10.1.0.2", "10.1.0.0/24", iprange.Public},
		{"10.1.0.3", "10.1.0.2/32", overlay},
	} {
		for addr := range strings.FieldsSeq(c.addrs) {
			if got := judge(netip.MustParseAddr(addr), host, ranges(c.allowed)); got != c.want {
				t.Errorf("%s with %q allowed is %q, want %q", addr, c.allowed, got, c.want)
			}
		}
	}
}

// No spelling of an address that the standard library calls special gets through.
func FuzzJudge(f *testing.F) {
	f.Add([]byte{127, 0, 0, 1})
	f.Add(netip.MustParseAddr("::ffff:192.168.0.1").AsSlice())
	f.Fuzz(func(t *testing.T, raw []byte) {
		addr, _ := netip.AddrFromSlice(raw)
		if plain := addr.Unmap(); (plain.IsPrivate() || !plain.IsGlobalUnicast()) && judge(addr, surroundings{}, nil) == iprange.Public {
			t.Fatalf("%v passes", addr)
		}
	})
}
