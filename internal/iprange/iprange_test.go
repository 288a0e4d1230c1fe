package iprange

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestWhereTheThreeQuestionsAgreeAndWhereTheyDiffer(t *testing.T) {
	for _, c := range []struct {
		addrs           string
		public, private bool
		class           Class
	}{
		{"198.51.100.8 172.32.0.0 100.128.0.0 2001:db8::1 64:ff9b::198.51.100.8", true, false, Public},
		{"10.0.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd00::1 fd00::1%eth0", false, true, Private},
		{"198.18.0.1", true, false, Private},
		{"fec0::1 64:ff9b::10.0.0.1 2002:c0a8:101::1", false, false, Private},
		{"::ffff:198.51.100.8", false, false, Public},
		{"127.0.0.1 ::1 0.0.0.0", false, false, Loopback},
		{"169.254.7.7 fe80::1 64:ff9b::169.254.7.7", false, false, LinkLocal},
		{"224.0.0.1 ff02::1", false, false, Reserved},
	} {
		for text := range strings.FieldsSeq(c.addrs) {
			a := netip.MustParseAddr(text)
			if public, private, class := IsPublic(a), IsPrivate(netip.PrefixFrom(a, a.BitLen())), Classify(a); public != c.public || private != c.private || class != c.class {
				t.Errorf("%s: public %v, private %v, among %s", a, public, private, class)
			}
		}
	}
	if IsPrivate(netip.MustParsePrefix("10.0.0.0/7")) {
		t.Error("a prefix that is half public passes for private")
	}
}

func TestWithout(t *testing.T) {
	for given, want := range map[string]string{
		"10.1.0.9/24":                         "10.1.0.0/24",
		"10.1.0.9/24 10.0.0.0/8":              "",
		"10.1.0.9/29 10.1.0.10/32 fd00::/8":   "10.1.0.8/31 10.1.0.11/32 10.1.0.12/30",
		"10.1.0.0/23 10.1.0.0/25 10.1.1.0/25": "10.1.0.128/25 10.1.1.128/25",
		"fd00::/126 fd00::3/128":              "fd00::/127 fd00::2/128",
	} {
		all := prefixes(strings.Fields(given)...)
		if got := Without(all[0], all[1:]...); !slices.Equal(got, prefixes(strings.Fields(want)...)) {
			t.Errorf("%s: got %v, want %s", given, got, want)
		}
	}
}
