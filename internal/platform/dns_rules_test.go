package platform

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// listenAsDaemon returns an address that is taken until stop is called.
func listenAsDaemon(t *testing.T) (server netip.AddrPort, stop func()) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	stop = func() { _ = conn.Close() }
	t.Cleanup(stop)
	return netip.MustParseAddrPort(conn.LocalAddr().String()), stop
}

func wantRules(t *testing.T, store ruleStore, want ...dnsRule) {
	t.Helper()
	got, err := rulesIn(store)
	if err != nil || len(got) != len(want) || slices.ContainsFunc(want, func(r dnsRule) bool { return !slices.Contains(got, r) }) {
		t.Fatalf("the rules are %v (%v), want %v", got, err, want)
	}
}

func TestRulesFollowTheDomainsAndGoWithTheDaemon(t *testing.T) {
	store := resolverFiles(filepath.Join(t.TempDir(), "resolver"))
	server, _ := listenAsDaemon(t)
	outcomes := make(chan error, 4)
	host := openRuleDNS(store, DNSConfig{Server: server, Domains: []string{"edgevpn.internal.", "Corp.Example"}, Report: func(o DNSOutcome) { outcomes <- o.Resolved }})
	must(t, <-outcomes)
	rule := dnsRule{server, "edgevpn.internal"}
	wantRules(t, store, rule, dnsRule{server, "corp.example"})
	conf, err := dns.ClientConfigFromFile(filepath.Join(string(store), rule.name()))
	if err != nil || !slices.Equal(conf.Servers, []string{"127.0.0.1"}) || !slices.Equal(conf.Search, []string{rule.domain}) {
		t.Errorf("the file reads as %+v (%v)", conf, err)
	}

	users := filepath.Join(string(store), "edgevpn.internal")
	must(t, os.WriteFile(users, nil, 0o600))
	host.SetDomains([]string{"edgevpn.internal", "../hosts", "a\nnameserver 192.0.2.1"})
	if err := <-outcomes; err == nil || strings.Count(err.Error(), "is no domain") != 2 {
		t.Errorf("domains that are none give %v", err)
	}
	wantRules(t, store, rule)
	host.Close()
	if names, _ := store.names(); !slices.Equal(names, []string{"edgevpn.internal"}) {
		t.Errorf("after the end there are %q", names)
	}
}

func TestADomainStaysWithTheDaemonThatHasItUntilThatDies(t *testing.T) {
	store := resolverFiles(t.TempDir())
	first, crash := listenAsDaemon(t)
	second, _ := listenAsDaemon(t)
	must(t, setRules(store, first, []string{"edgevpn.internal", "first.example"}))
	if err := setRules(store, second, []string{"edgevpn.internal", "second.example"}); err == nil || !strings.Contains(err.Error(), "another network") {
		t.Errorf("the second daemon is told %v", err)
	}
	must(t, sweepRules(store, dnsRule.isAbandoned))
	wantRules(t, store, dnsRule{first, "edgevpn.internal"}, dnsRule{first, "first.example"}, dnsRule{second, "second.example"})

	crash()
	must(t, setRules(store, second, []string{"edgevpn.internal"}))
	must(t, sweepRules(store, dnsRule.isAbandoned))
	wantRules(t, store, dnsRule{second, "edgevpn.internal"})
}
