package policy

import (
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/libp2p/go-libp2p/core/peer"
)

func byName(name string) (peer.ID, error) {
	if name == "nobody" {
		return "", fmt.Errorf("no member is called %q", name)
	}
	return peer.ID(name), nil
}

func joined(id peer.ID) Member {
	users := map[peer.ID]string{"phone": "ana@example.com", "tablet": "ana@example.com", "desktop": "bo@example.com"}
	return Member{ID: id, Tags: map[peer.ID][]string{"visitor": {"contractor"}}[id], User: users[id]}
}

func office(t testing.TB) (string, *Policy) {
	t.Helper()
	file, err := os.ReadFile("testdata/office.yaml")
	if err != nil {
		t.Fatal(err)
	}
	p, err := Parse(Text(file), byName)
	if err != nil {
		t.Fatal(err)
	}
	return string(file), p
}

func TestCheckNamesTheRuleThatDecides(t *testing.T) {
	_, p := office(t)
	if err := p.RunTests(joined); err != nil || len(p.Tests) != 6 {
		t.Errorf("%d tests: %v", len(p.Tests), err)
	}
	const denied = "denied: no rule allows it"
	for question, want := range map[string]string{
		"laptop db2:8100":                       "allowed by rule 1 (line 8)",
		"DEV DB1.edgevpn.internal:tcp/5432":     "allowed by rule 1 (line 8)",
		"laptop db2:8101":                       denied,
		"laptop db2:5432/udp":                   denied,
		"db1 laptop:5432":                       denied,
		"any any:icmp":                          "allowed by rule 2 (line 13)",
		"any 192.168.1.9:icmp":                  denied,
		"visitor web:53/udp":                    "allowed by rule 3 (line 16)",
		"visitor web:443/udp":                   denied,
		"visitor web:file/a:b":                  "allowed by rule 3 (line 16)",
		"visitor web:service/ssh":               denied,
		"visitor web:egress":                    denied,
		"laptop gateway:service/ssh":            "allowed by rule 4 (line 21)",
		"laptop [2001:db8::1]:443":              "allowed by rule 4 (line 21)",
		"laptop 192.168.2.1:443":                denied,
		"laptop 100.64.0.1:443":                 denied,
		"laptop 169.254.0.1:80":                 denied,
		"tag:contractor tag:db:service/postgre": denied,
	} {
		from, to, _ := strings.Cut(question, " ")
		if got, err := p.Check(from, to, byName, joined); err != nil || got.String() != want {
			t.Errorf("%s: got %q, %v; want %q", question, got, err, want)
		}
	}
	if got, _ := new(Policy).Check("a", "b:22", byName, joined); !got.Allowed {
		t.Errorf("with no rules: %s", got)
	}
}

func TestGrantsAndSettings(t *testing.T) {
	_, p := office(t)
	want := Settings{
		netip.MustParsePrefix("10.7.0.0/24"), 2 * time.Minute,
		[]string{"office.example"}, []netip.AddrPort{netip.MustParseAddrPort("10.7.0.53:53")},
	}
	if !reflect.DeepEqual(p.Settings, want) {
		t.Errorf("settings: %+v", p.Settings)
	}
	if want := (map[LedgerKey]peer.ID{{"machines", "10.7.0.5"}: "db1", {"names", "db"}: "db1"}); !reflect.DeepEqual(p.Grants.Owners, want) {
		t.Errorf("owners: %v", p.Grants.Owners)
	}
	g, gateway, laptop := p.Grants, Member{ID: "gateway"}, p.Tagged(Member{ID: "laptop"})
	for what, holds := range map[string]bool{
		"a route within the grant":     g.MayRoute(gateway, netip.MustParsePrefix("192.168.4.0/24")),
		"no route wider than it":       !g.MayRoute(gateway, netip.MustParsePrefix("192.168.0.0/15")),
		"no route of another's":        !g.MayRoute(laptop, netip.MustParsePrefix("192.168.4.0/24")),
		"only the listed exits":        g.MayExit(gateway) && !g.MayExit(laptop),
		"any exit if none is listed":   Grants{}.MayExit(laptop),
		"a zone below the grant":       g.MayOwnZone(laptop, "Test.Office.Example."),
		"no zone granted more closely": !g.MayOwnZone(laptop, "eu.db.office.example"),
		"no zone that only ends alike": !g.MayOwnZone(laptop, "backoffice.example"),
	} {
		if !holds {
			t.Error("expected " + what)
		}
	}
}

func TestReadsWhatEditorsSave(t *testing.T) {
	text, want := office(t)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, file := range map[string]string{
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":          string(wide),
		"trailing spaces": strings.ReplaceAll(text, "\n", "  \n"),
		"no-break spaces": strings.ReplaceAll(text, "  ", "\u00a0\u00a0"),
		"letter case":     strings.NewReplacer("rules:", "Rules:", "from:", "FROM:", "tcp", "TCP", "db: [db1,", "DB: [Db1,").Replace(text),
		"singular key":    strings.ReplaceAll(text, "ports:", "port:"),
		"closing dashes":  text + "---\n",
	} {
		if got, err := Parse(Text([]byte(file)), byName); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v\n%+v", name, err, got)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	const rule = "rules:\n  - from: a\n    to: b\n"
	for text, want := range map[string]string{
		"":                                              "the policy is empty",
		"# rules: []\n":                                 "the policy is empty",
		"tags:\nrules:\n":                               "line 2: no rules follow",
		"rulez: []":                                     `line 1: unknown key "rulez"`,
		"rules:\n\t- from: a":                           "line 2: found character",
		"rules:\n  - from: *\n":                         "line 2: ",
		"rules:\n  - from: a\n":                         "line 2: a rule needs both",
		"rules:\n  - from: [tag: a]\n    to:":           "line 2: expected a word",
		rule + "---\n" + rule:                           "line 4: a second document",
		rule + rule:                                     `line 4: "rules" is given twice`,
		rule + "    prots: 22":                          `line 4: unknown key "prots"`,
		rule + "    action: deny":                       `line 4: unknown key "action"`,
		rule + "    ports:":                             "line 4: this key has no value",
		rule + "    services: []":                       "line 4: this key has no value",
		rule + "    egress: false":                      "line 4: rules only allow",
		rule + "    ports:\n    - 22\n    - 70000":      `line 6: "70000" is no port`,
		rule + "    ports: 90-80":                       `line 4: "90-80" is no port`,
		rule + "    protocol: icmp\n    ports: 8":       "line 5: only tcp, udp and sctp have ports",
		rule + "    protocol: tcp\n    ports: 53/udp":   `line 5: "53/udp" is not of the rule's protocol`,
		rule + "    protocol: tpc":                      `line 4: "tpc" is no protocol`,
		rule + "  - {from: nobody, to: b}":              `line 4: no member is called "nobody"`,
		rule + "  - {from: 10.1.0.2, to: b}":            "line 4: 10.1.0.2 is an address",
		rule + "  - {from: a, to: 192.168.1.7/24}":      "line 4: 192.168.1.7/24 could mean one host or its network",
		rule + "tests:\n  - from: a\n    deny: [b]":     `line 6: "b" names no port`,
		rule + "tests:\n  - from: a\n    deny: [b:1-9]": `line 6: "1-9" is more than one port`,
		"tags:\n  a: [tag:b]":                           `line 2: "tag:b" is not one member`,
		"grants:\n  names:\n    db: a\n    DB: b":       `line 4: "DB" is granted twice`,
		"grants:\n  names:\n    db: [a, b]":             "line 3: this key takes one value",
		"settings:\n  lease: 0":                         `line 2: "0" is no lease`,
		"settings:\n  subnet: 10.1.0.0":                 `line 2: "10.1.0.0" is no subnet`,
		"settings: {subnet: 10.1.0.0/24}\ngrants:\n  addresses: {10.2.0.1: a}":                                          "line 3: 10.2.0.1 is no host of the subnet",
		"settings: {subnet: 10.1.0.0/24}\nrules: {from: a, to: 10.1.0.2}":                                               "line 2: 10.1.0.2 is in the members' own subnet",
		"rules:\n- &r {from: a, to: b, ports: [" + strings.Repeat("1,", 1000) + "]}\n" + strings.Repeat("- *r\n", 1000): "line 2: the policy has over",
	} {
		if _, err := Parse(text, byName); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %q", text, err, want)
		}
	}
}

func TestFailingTestsAreListed(t *testing.T) {
	p, err := Parse("rules:\n- {from: a, to: b, ports: 22}\ntests:\n- from: a\n  allow: b:80\n  deny: b:22\n", byName)
	if err != nil {
		t.Fatal(err)
	}
	want := "line 5: test failed: a to b:80 is denied: no rule allows it\nline 6: test failed: a to b:22 is allowed by rule 1 (line 2)"
	if err := p.RunTests(joined); err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestInboundRestrictions(t *testing.T) {
	ssh, dev := Target{Protocol: TCP, Port: 22}, Member{Tags: []string{"dev"}}
	for _, c := range []struct {
		text string
		q    Request
		want bool
	}{
		{"22", Request{Target: ssh}, true},
		{"22/udp", Request{Target: ssh}, false},
		{"tcp", Request{Target: ssh, Routed: netip.MustParseAddr("192.168.1.1")}, true},
		{"none", Request{Target: ssh}, false},
		{"22@tag:dev", Request{Target: ssh}, false},
		{"any@tag:dev", Request{From: dev, Target: ssh}, true},
		{"service/web", Request{Target: Target{Kind: Service, Name: "web"}}, true},
		{"service/web", Request{Target: Target{Kind: File, Name: "web"}}, false},
	} {
		if rule, err := ParseInbound(c.text); err != nil || Decide([]Rule{rule}, c.q).Allowed != c.want {
			t.Errorf("%s, %+v: want %v (%v)", c.text, c.q, c.want, err)
		}
	}
	for _, text := range []string{"", "ssh", "22@", "22@laptop", "none@any", "service/"} {
		if _, err := ParseInbound(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzParse(f *testing.F) {
	text, _ := office(f)
	f.Add(text)
	f.Add("rules: &a [*a]\ntests: {from: any, deny: '[::1]:udp/1'}")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse(text, byName)
		if err != nil {
			return
		}
		_ = p.RunTests(joined)
		// Members have only the names that the admin resolved.
		again, err := Parse(text, func(name string) (peer.ID, error) { return p.Names[name], nil })
		if err != nil || !reflect.DeepEqual(p, again) {
			t.Errorf("read differently with its own names: %v", err)
		}
	})
}

func TestTheInternetIsADestination(t *testing.T) {
	p, err := Parse(`
rules:
  - {from: laptop, to: internet, ports: 443}
  - {from: phone, to: 8.8.8.0/24}
  - {from: desktop, to: any}
tests:
  - {from: laptop, allow: "Internet:443", deny: "internet:80"}
`, byName)
	if err != nil {
		t.Fatal(err)
	}
	if err := p.RunTests(joined); err != nil || p.Needs == 0 {
		t.Errorf("the tests give %v, and the policy needs format %d", err, p.Needs)
	}
	for from, want := range map[string]bool{"laptop": true, "phone": false, "desktop": false} {
		if d, err := p.Check(from, "internet:443", byName, joined); err != nil || d.Allowed != want {
			t.Errorf("%s: %v, %v", from, d, err)
		}
	}
	if _, err := p.Check("laptop", "internet:service/web", byName, joined); err == nil {
		t.Error("the internet has services")
	}
}
