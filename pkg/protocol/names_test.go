package protocol

import (
	"strings"
	"testing"
)

func TestDNSKeysHaveOneSpellingAndNoCatchAll(t *testing.T) {
	for _, key := range []string{
		"web.edgevpn.internal", "*.web.edgevpn.internal", "_http._tcp.web.edgevpn.internal",
		"foo.bar", "*.foo.bar", "xn--bcher-kva.example", "nas.home.arpa",
	} {
		if err := CheckDNSKey(key); err != nil {
			t.Errorf("CheckDNSKey(%q): %v", key, err)
		}
	}
	for _, key := range []string{
		"", ".", "*", "*.", ".*", "*.com", "*.internal", "*.edgevpn.internal", "edgevpn.internal", "com",
		"Foo.bar", "foo.bar.", "foo..bar", `foo\.bar`, "^foo.bar$", "a.*.bar", "*.*.foo.bar", "f*.foo.bar",
		"-a.bar", "a b.bar", "a/b.bar", `a"b.bar`, "a\nb.bar", "bücher.example",
		"8.8.8.8.in-addr.arpa", "*.in-addr.arpa", "*.d.f.ip6.arpa",
		strings.Repeat("a", 64) + ".bar", strings.Repeat("a.", 126) + "bar",
	} {
		if CheckDNSKey(key) == nil {
			t.Errorf("CheckDNSKey accepted %q", key)
		}
	}
}

func TestDNSValueShape(t *testing.T) {
	if err := CheckDNSValue(`{"1":"2.2.2.2","28":"fd00::2"}`); err != nil {
		t.Error(err)
	}
	for _, text := range []string{
		``, `null`, `{}`, `"2.2.2.2"`, `{"A":"2.2.2.2"}`, `{"70000":"x"}`, `{"1":1}`,
		`{"16":"` + strings.Repeat("x", MaxDNSValueSize) + `"}`,
	} {
		if CheckDNSValue(text) == nil {
			t.Errorf("CheckDNSValue accepted %.40q", text)
		}
	}
}
