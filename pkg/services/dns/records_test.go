package dns

import (
	"fmt"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestParseName(t *testing.T) {
	for given, want := range map[string]string{
		"web": "web.edgevpn.internal", " Web.EdgeVPN.Internal.\r\n": "web.edgevpn.internal", //nolint:gocritic // the spaces are the point
		"*.apps.edgevpn.internal": "*.apps.edgevpn.internal", "_sip._udp.a.edgevpn.internal": "_sip._udp.a.edgevpn.internal",
		"foo.bar": "foo.bar", `^foo\.bar\.$`: "foo.bar", `.*\.foo\.bar`: "*.foo.bar", `^.+\.foo\.bar\.$`: "*.foo.bar",
	} {
		if got, err := ParseName(given); got != want || err != nil {
			t.Errorf("ParseName(%q) = %q, %v; want %q", given, got, err, want)
		}
	}
	for _, given := range []string{
		"", ".", "*", ".*", ".+", "^$", "*.", "*.com", "com.", "*.edgevpn.internal", `.*\.edgevpn\.internal\.`, "edgevpn.internal",
		"*.internal", ".*web.example", "w*.example", "a.*.example", "(a|b).example", "[a-z]+.example", "a..b", "1.0.1.10.in-addr.arpa",
		`a"b`, "a'b", "a\nb", "a\x00b", "a\x1b[31m", "a/b", `a\b`, "../x", "a b", "müller", "\u212aey", strings.Repeat("a", 64),
	} {
		if got, err := ParseName(given); err == nil || strings.ContainsAny(err.Error(), "\x00\x1b\n") {
			t.Errorf("ParseName(%q) = %q, %v; want a plain refusal", given, got, err)
		}
	}
}

func TestRecordsAreReadAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct {
		given Records
		want  string
	}{
		{Records{"a": " 10.0.0.1\r\n10.0.0.2\n", "AAAA": "fd00::2"}, "A 10.0.0.1|A 10.0.0.2|AAAA fd00::2"},
		{Records{"TXT": `v=DKIM1; k=rsa "x" \n`}, `TXT "v=DKIM1; k=rsa \"x\" \\n"`},
		{Records{"TXT": `"one" "two"`}, `TXT "one" "two"`},
		{Records{"TXT": "“v=spf1 -all”", "MX": "10\u00a0mx\u200b.example"}, `MX 10 mx.example.|TXT "v=spf1 -all"`},
		{Records{"TXT": "é"}, `TXT "é"`},
		{Records{"TXT": strings.Repeat("x", 256)}, `TXT "` + strings.Repeat("x", 255) + `" "x"`},
		{Records{"SRV": "0 5 80 a.edgevpn.internal", "MX": "0 ."}, "MX 0 .|SRV 0 5 80 a.edgevpn.internal."},
	} {
		encoded, err := encodeRecords(c.given)
		var got []string
		for _, rr := range parseRecords(decodeRecords(encoded)) {
			got = append(got, fmt.Sprint(dns.Type(rr.Header().Rrtype), " ", strings.TrimPrefix(rr.String(), rr.Header().String())))
		}
		if want := strings.ReplaceAll(c.want, "é", `\195\169`); strings.Join(got, "|") != want || err != nil {
			t.Errorf("%q gives %q, %v; want %q", c.given, got, err, want)
		}
	}
	for _, given := range []Records{
		{}, {"A": ""}, {"A": "; nothing"}, {"MX": "( )"}, {"A": "10.0.0"}, {"A": "fd00::1"}, {"AAAA": "10.0.0.1"}, {"A": "10.0.0.1 10.0.0.2"},
		{"A": "10.0.0.1\nother. A 10.0.0.2"}, {"A": "10.0.0.1\n$INCLUDE records"}, {"TXT": "a\x1bb"}, {"TXT": "\xff"}, {"TXT": `"open`},
		{"NS": "ns.example."}, {"DNAME": "example."}, {"BOGUS": "1"}, {"SSHFP": "1 1 xyz"}, {"SSHFP": "1 1 00ff"}, {"TXT": "v=spf1 –all"},
		{"CNAME": "a.example.", "A": "10.0.0.1"}, {"CNAME": "a.example.\nb.example."},
	} {
		if encoded, err := encodeRecords(given); err == nil {
			t.Errorf("%q was taken as %v", given, encoded)
		}
	}
}

func FuzzRecords(f *testing.F) {
	for i, data := range []string{"10.0.0.1", "fd00::1", `0 issue "ca.example"`, "a.example", `1 . alpn=h2`, "10 mx.example", `\# 4 0a000001`} {
		f.Add(uint8(i), data)
	}
	f.Fuzz(func(t *testing.T, kind uint8, data string) {
		types := publishable()
		name := types[int(kind)%len(types)]
		for _, rr := range parseRecords(Records{name: data}) {
			wire, err := (&dns.Msg{Answer: []dns.RR{named(rr, "a.example.")}}).Pack()
			if err == nil {
				err = new(dns.Msg).Unpack(wire)
			}
			if err != nil || rr.Header().Rrtype != dns.StringToType[name] {
				t.Fatalf("%s %q gives %v, %v", name, data, rr, err)
			}
		}
	})
}

func TestHostLabels(t *testing.T) {
	for name, want := range map[string]string{
		"web": "web", "Web-1.Example.COM": "web-1", "db_2": "db_2", "Anna's Laptop": "anna-s-laptop", "müller": "xn--mller-kva",
		"a/b\\c\x1b[0m": "a-b-c-0m", "../etc": "etc", "-x-": "x", "": "node", "\"\n": "node", strings.Repeat("a", 62) + "-b": strings.Repeat("a", 62),
	} {
		if got := protocol.PlainLabel(name); got != want {
			t.Errorf("PlainLabel(%q) = %q, want %q", name, got, want)
		}
	}
}

func FuzzNames(f *testing.F) {
	f.Add(`^.*\.Apps\.example\.$`)
	f.Add("Müller's " + strings.Repeat("x-", 40))
	f.Fuzz(func(t *testing.T, text string) {
		if key, err := ParseName(text); err == nil {
			if again, err := ParseName(key); again != key || err != nil {
				t.Fatalf("%q gives %q, and that %q, %v", text, key, again, err)
			}
		}
		plain, refusals := protocol.PlainLabel(text), 2
		other := protocol.FreeLabel(plain, peer.ID(text+"x"), func(string) bool { refusals--; return refusals >= 0 })
		if protocol.CheckHostLabel(plain) != nil || protocol.CheckHostLabel(other) != nil {
			t.Fatalf("%q gives the labels %q and %q", text, plain, other)
		}
	})
}
