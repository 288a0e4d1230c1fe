package routes

import (
	"testing"

	"github.com/miekg/dns"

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
