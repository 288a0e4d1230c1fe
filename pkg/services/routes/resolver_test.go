package routes

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestAnExitsResolverNamesNoMemberToGuests(t *testing.T) {
	for _, c := range []struct {
		question, answer string
		refused          bool
	}{
		{"example.com.", "example.com. A 192.0.2.1", false},
		{"1.2.0.192.in-addr.arpa.", "1.2.0.192.in-addr.arpa. PTR example.com.", false},
		{"Vault.EdgeVPN.internal.", "example.com. A 192.0.2.1", true},
		{"vault.corp.", "vault.corp. A 10.1.0.2", true},
		{"alias.example.com.", "vault.edgevpn.internal. A 10.1.0.2", true},
		{"2.0.1.10.in-addr.arpa.", "2.0.1.10.in-addr.arpa. PTR vault.edgevpn.internal.", true},
	} {
		record, err := dns.NewRR(c.answer)
		if err != nil {
			t.Fatal(err)
		}
		query, answer := new(dns.Msg).SetQuestion(c.question, dns.TypeANY), &dns.Msg{Answer: []dns.RR{record}}
		if tellsOf([]string{protocol.Domain, "corp"}, query, answer) != c.refused || tellsOf(nil, query, answer) {
			t.Errorf("%s: want it refused only with guests, and then: %t", c.question, c.refused)
		}
	}
}

func TestNoAcceptedSubnetTakesTheQuestionsForTheExit(t *testing.T) {
	for _, subnet := range []string{"198.51.100.53/32", "198.0.0.0/8", "2001:db8::53/128", "2001:db8::/48"} {
		for exit, want := range map[string][]peer.ID{"a": {"a"}, "absent": nil} {
			in := newSituation(Config{Accept: true, Exit: exit}, map[peer.ID]protocol.Routes{"a": {Exit: true}, "b": offering(subnet)})
			in.exits, in.lans = listOf(exit), nil
			resolver := platform.ExitResolver(prefix(subnet).Addr())
			routers, longest := choose(in).subnets.Routers, netip.Prefix{}
			for p := range routers {
				if p.Contains(resolver) && p.Bits() > longest.Bits() {
					longest = p
				}
			}
			if !slices.Equal(routers[longest], want) {
				t.Errorf("with the exit %s and an offer of %s, DNS goes to %q", exit, subnet, routers[longest])
			}
		}
	}
}

func TestAnExitsResolverFollowsTheLengthOfTheSubnet(t *testing.T) {
	var r exitResolvers
	hidden := func() []string { return nil }
	defer func() { _, _ = r.serve(nil, nil) }()
	// The server judges the client first, and knows no such operation.
	query := new(dns.Msg).SetNotify("example.com.")
	client := dns.Client{Timeout: time.Minute, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.IPv4(127, 0, 1, 2)}}}
	for _, step := range []struct {
		own  string
		want int
	}{{"127.0.0.1/24", dns.RcodeRefused}, {"127.0.0.1/16", dns.RcodeNotImplemented}, {"127.0.0.1/24", dns.RcodeRefused}} {
		listening, err := r.serve([]netip.Prefix{prefix(step.own)}, hidden)
		if err != nil || len(listening) != 1 {
			t.Fatalf("at %s it listens on %v: %v", step.own, listening, err)
		}
		if answer, _, err := client.Exchange(query, listening[0].String()); err != nil || answer.Rcode != step.want {
			t.Errorf("at %s it answers %v, %v, want %s", step.own, answer, err, dns.RcodeToString[step.want])
		}
	}
}
