package zonefile

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/text/encoding/unicode"

	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

const origin = "corp.example."

// samples has data for each list of types.
func samples() map[string]string {
	digest := strings.Repeat("00ff", 16)
	return map[string]string{
		"A": "192.0.2.1", "AAAA": "2001:db8::1", "NS CNAME DNAME PTR MB MD MF MG MR NSAP-PTR": "host", "MX KX RT AFSDB LP": "10 host",
		"TXT SPF AVC NINFO RESINFO": `"a b" "c\"\255"`, "UINFO": `"a b"`, "HINFO ISDN": `"1" "2"`, "X25": "311061700956", "MINFO RP TALINK": "a b",
		"SOA": "ns mail 1 2 3 4 5", "SRV": "1 2 3 host", "PX": "1 a b", "NAPTR": `1 2 "u" "sip" "!^(.*)$!\\1!" .`, "URI": `1 2 "https://a.example/"`,
		"CAA": `0 issue "a\\b"`, "DS CDS DLV TA": "1 13 2 " + digest, "DNSKEY CDNSKEY KEY": "257 3 13 AAAA", "RKEY": "0 3 13 AAAA", "CERT": "1 2 3 AAAA",
		"SSHFP": "1 2 " + digest, "TLSA SMIMEA": "1 1 1 00ff", "OPENPGPKEY DHCID": "AAAA", "EID NIMLOC": "00ff", "UID GID": "7",
		"RRSIG SIG": "A 13 2 60 20300101000000 20200101000000 1 corp.example. AAAA", "NSEC NXT": "next A MX", "NSEC3PARAM": "1 0 0 -",
		"NSEC3": "1 0 0 - 2VPTU5TIMAMQTTGL4LUU9KG21E0AOR3S A", "CSYNC": "1 3 A NS", "ZONEMD": "1 1 9 " + digest, "SVCB HTTPS": "1 . alpn=h2 ipv4hint=192.0.2.1",
		"LOC": "52 22 23.000 N 4 53 32.000 E -2.00m", "GPOS": "1.0 2.0 3.0", "APL": "1:192.0.2.0/24", "L32": "1 192.0.2.1", "NID L64": "1 0014:4fff:ff20:ee64",
		"EUI48": "00-00-5e-00-53-2a", "EUI64": "00-00-5e-ef-10-00-00-2a", "HIP": "2 00ff AAAA rvs", "IPSECKEY": "1 1 2 192.0.2.1 AAAA",
		"AMTRELAY": "1 0 1 192.0.2.1", "NULL TYPE65280": `\# 2 0a1b`,
	}
}

func export(t *testing.T, records []Record) []byte {
	t.Helper()
	var file bytes.Buffer
	err := Write(&file, origin, func(yield func(dns.RR) bool) {
		_ = slices.ContainsFunc(records, func(r Record) bool { return !yield(r.RR) })
	})
	if err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// roundTrip requires that an export reads back as the same records.
func roundTrip(t *testing.T, records []Record) {
	t.Helper()
	file := export(t, records)
	again, err := Parse(file, origin)
	if err != nil || !slices.EqualFunc(records, again, func(a, b Record) bool {
		before, _ := zone.Pack(a.RR)
		after, _ := zone.Pack(b.RR)
		return *a.Header() == *b.Header() && bytes.Equal(before, after)
	}) {
		t.Errorf("%s\nreads back as %v, %v", file, again, err)
	}
}

func TestEveryTypeSurvivesAnExport(t *testing.T) {
	left := maps.Clone(dns.TypeToRR)
	var all []Record
	for kinds, data := range samples() {
		for kind := range strings.FieldsSeq(kinds) {
			delete(left, dns.StringToType[kind])
			records, err := Parse(fmt.Appendf(nil, "00 60 IN %s %s\ny 60 IN A 192.0.2.1", kind, data), origin)
			if err != nil || len(records) != 2 {
				t.Errorf("%s: %v, %v", kind, records, err)
			}
			all = append(all, records...)
		}
	}
	roundTrip(t, all)
	for kind := range left {
		if !zone.IsMeta(kind) {
			t.Errorf("there is no sample of %s", dns.Type(kind))
		}
	}
}

func TestFilesReadAsPeopleSaveThem(t *testing.T) {
	const clean = "@ IN SOA ns mail ( 1 2 3 ; serial\n 4 77 )\nwww IN A 192.0.2.1\n$TTL 2h\n$GENERATE 1-2 h$ A 192.0.2.$\n"
	const want = "$ORIGIN corp.example.\ncorp.example.\t77\tIN\tSOA\tns.corp.example. mail.corp.example. 1 2 3 4 77\n" +
		"www.corp.example.\t77\tIN\tA\t192.0.2.1\nh1.corp.example.\t7200\tIN\tA\t192.0.2.1\nh2.corp.example.\t7200\tIN\tA\t192.0.2.2\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{
		clean, wide, "\ufeff" + clean, strings.TrimSpace(clean), "; caf\xe9\n\n" + clean, strings.ReplaceAll(clean, "\n", " \r\n"),
		strings.ReplaceAll(clean, "\n", "\r"), strings.NewReplacer("www IN A", "WWW in a", "$TTL", "$ttl").Replace(clean),
	} {
		if records, err := Parse([]byte(text), origin); err != nil || string(export(t, records)) != want {
			t.Errorf("%q: %v\n%s", text, err, export(t, records))
		}
	}
}

func TestPastedRecordsReadAsTyped(t *testing.T) {
	for line, want := range map[string]string{
		"@ IN TXT “v=spf1 -all”":                            `"v=spf1 -all"`,
		"@ TXT „v=DKIM1; k=rsa“ “p=1\" ; it’s":              `"v=DKIM1; k=rsa" "p=1"`,
		"\u200ba\u00a0IN\u202fA\u00a0192.0.\u00ad2.1\ufeff": "192.0.2.1",
		"@ HTTPS 1 . alpn=“h2”":                             `1 . alpn="h2"`,
		`@ TXT "a “b” – c"`:                                 `"a \226\128\156b\226\128\157 \226\128\147 c"`,
		"@ AMTRELAY 10 1 1 203.0.113.15":                    "10 1 1 203.0.113.15",
		"@ ISDN 150862028003217":                            `"150862028003217"`,
	} {
		if records, err := Parse([]byte(line), origin); err != nil || Data(records[0].RR) != want {
			t.Errorf("%q is %v, %v", line, records, err)
		}
	}
}

func TestGenerateReadsAsInBIND(t *testing.T) {
	for file, want := range map[string]string{
		"$TTL 90\n$GENERATE 1-2 h$ A 192.0.2.$":                           "90 192.0.2.1|90 192.0.2.2",
		"$ttl 2m ; c\na 5 TXT x\n$generate 1-1 h$ in MX 10 m$":            `5 "x"|120 10 m1.corp.example.`,
		"$TTL 90\n$GENERATE 1-1 h$ IN 1h TXT $\n$GENERATE 1-1 i$ TXT $":   `3600 "1"|90 "1"`,
		"$TTL 90\n$GENERATE 1-1 h$ TXT $\n$TTL 0\n$GENERATE 1-1 i$ TXT $": `90 "1"|0 "1"`,
		"a 20 TXT x\n$GENERATE 1-1 h$ TXT $":                              `20 "x"|20 "1"`,
		"a 20 TXT x\n$GENERATE 1-1 h$ 30 IN TXT $\nb TXT y":               `20 "x"|30 "1"|30 "y"`,
		"@ SOA a. b. 1 2 3 4 77\n$GENERATE 1-1 h$ TXT $":                  `77 a. b. 1 2 3 4 77|77 "1"`,
		"$TTL 90\n$GENERATE 1-1 h$ MX \"10 m$\" ; c":                      "90 10 m1.corp.example.",
		"$TTL 90\n" + `$GENERATE 1-1 h$ TXT "\"a b$\" c"`:                 `90 "a b1" "c"`,
	} {
		records, err := Parse([]byte(file), origin)
		var got []string
		for _, r := range records {
			got = append(got, fmt.Sprint(r.Header().Ttl, " ", Data(r.RR)))
		}
		if err != nil || strings.Join(got, "|") != want {
			t.Errorf("%q is %q, %v", file, got, err)
		}
	}
}

func TestAnErrorNamesItsLine(t *testing.T) {
	for line, cause := range map[string]string{
		"a A 192.0.2":                   "bad A",
		"a MX":                          "",
		`a TXT "open`:                   "quote",
		"a CNAME müller":                "xn--",
		"a CNAME b\x00":                 "U+0000",
		"\x1b[32ma A 192.0.2.1":         "U+001B",
		"a NOPE 1":                      `"NOPE" is no type`,
		"a 60 IN NOPE 1":                `"NOPE" is no type`,
		"a 1x A 192.0.2.1":              "TTL",
		"a WKS 192.0.2.1 TCP smtp":      "WKS is read only in the generic form",
		"a DS 1 13 2 00ff":              "bad DS record: a digest of type 2 has 32 bytes",
		`a AMTRELAY \# 2 0a81`:          "bad AMTRELAY record: it lacks a gateway",
		"a–b A 192.0.2.1":               "U+2013",
		"a TXT ‘b c’":                   "U+2018",
		"a TXT “b c":                    "U+201C",
		`a TXT "b c”`:                   "U+201D",
		"a TXT “b “c” d”":               "U+201C",
		"a TXT \x93b c\x94":             "not UTF-8",
		`a TXT "v=spf1 –all"`:           `U+2013 (a typographic dash): type it again or, if it is meant, write \226\128\147`,
		"a TXT \"key\u200b\"":           "U+200B",
		"a TXT ( b":                     "not closed",
		"other.example. A 192.0.2.1":    "outside the zone",
		"a CH TXT x":                    "only IN",
		"müller A 192.0.2.1":            "xn--",
		"a 4000000000 A 192.0.2.1":      "TTL",
		`a TYPE251 \# 1 00`:             "no type",
		"a DS 1 13 2 xyz":               "",
		"$INCLUDE other.zone":           "not followed",
		"$GENERATE 1-2 h$ A 300.$":      "bad A",
		"$GENERATE 1-2 h$ TXT (\r\n$ )": "one line",
	} {
		for _, rest := range []string{"", "\r\nz A 192.0.2.9\r\n"} {
			_, err := Parse([]byte("; first\r\nok TXT ( a\r\n b )\r\n"+line+rest), origin)
			if err == nil || !strings.HasPrefix(err.Error(), "line 4: ") || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q: %v", line+rest, err)
			}
		}
	}
}

func TestWhatPeopleType(t *testing.T) {
	for text, want := range map[string]string{
		"@": origin, " WWW ": "www." + origin, "www.Corp.example": "www." + origin, "corp.example": origin, "*.a": "*.a." + origin,
		"www.other.example.": "", "a b": "", "a..b": "",
	} {
		if got, err := ParseName(text, origin); got != want || (err != nil) != (want == "") {
			t.Errorf("the name %q is %q, %v", text, got, err)
		}
	}
	for typed, want := range map[string]string{
		"A|192.0.2.1|192.0.2.2": "192.0.2.1|192.0.2.2", "mx|10|mail": "10 mail.corp.example.", "MX|10 a|20 b.": "10 a.corp.example.|20 b.",
		`TXT|v=1; "q"`: `"v=1; \"q\""`, `TXT|"a" "b"`: `"a" "b"`, "TXT|" + strings.Repeat("x", 256): `"` + strings.Repeat("x", 255) + `" "x"`,
		"TXT|“v=spf1|-all”": `"v=spf1 -all"`, "TXT|‘a|b’": "", "TXT|v=spf1\u00a0-all": "", "TXT|a\u200b|b c": "", "TXT|'a'": `"'a'"`,
		"A|192.0.2.1|nonsense": "", "A|": "", "A|192.0.2.1\nb A 192.0.2.2": "", "CNAME|www.corp.example": "", "ANY|x": "",
	} {
		words := strings.Split(typed, "|")
		kind, err := ParseType(words[0])
		var records []dns.RR
		if err == nil {
			records, err = ParseData(origin, kind, 60, words[1:], origin)
		}
		var got []string
		for _, rr := range records {
			got = append(got, Data(rr))
		}
		if strings.Join(got, "|") != want || (err != nil) != (want == "") {
			t.Errorf("%q is %q, %v", typed, got, err)
		}
	}
}

func TestTTLsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int{
		"0": 0, " 60 ": 60, "5m": 300, "1H30m": 5400, "2d": 172800, "1w": 604800, "2147483647": 1<<31 - 1,
		"": -1, "-1": -1, "1.5h": -1, "500ms": -1, "h": -1, "2147483648": -1, "4294967297": -1, "7102w": -1, "1 A": -1,
	} {
		if got, err := ParseTTL(text); (err != nil) != (want < 0) || err == nil && int(got) != want {
			t.Errorf("%q is %d, %v", text, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for kinds, data := range samples() {
		f.Add(fmt.Appendf(nil, "00 60 IN %s %s\n", strings.Fields(kinds)[0], data))
	}
	for i, line := range sampleLines(f, "valid.txt") {
		f.Add([]byte(named(i, line)))
	}
	f.Add([]byte("$TTL 1h\n$ORIGIN a\n$GENERATE 1-3/2 h${1,2,x} TXT ( “$” )"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if records, err := Parse(text, origin); err == nil && len(records) < 100 {
			roundTrip(t, records)
		}
	})
}
