package server

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/platform"
)

func TestAMemberIsToldNoAddressInTheHostsOtherNetwork(t *testing.T) {
	host := Host{readAt: time.Now().Add(time.Hour)}
	for name, addresses := range map[string][]string{
		"eth0": {"192.168.1.5/24"}, "edgevpn0": {"10.1.0.1/24", "fd01::1/48"}, "evpn-work": {"10.2.0.1/24", "fd02::1/48"},
	} {
		i := platform.Interface{Interface: net.Interface{Name: name}}
		for _, a := range addresses {
			i.Addresses = append(i.Addresses, platform.Address{Prefix: netip.MustParsePrefix(a)})
		}
		host.interfaces = append(host.interfaces, i)
	}
	for _, c := range []struct {
		client, subject string
		refused         bool
	}{
		{"10.1.0.2", "10.2.0.7", true},
		{"10.1.0.2", "fd02::7", true},
		{"fd02::2", "10.1.0.7", true},
		{"10.1.0.2", "10.1.0.7", false},
		{"10.1.0.2", "fd01::7", false},
		{"10.1.0.2", "192.0.2.1", false},
		{"10.1.0.1", "10.2.0.7", false},
		{"127.0.0.1", "10.2.0.7", false},
		{"192.168.1.9", "10.1.0.7", false},
	} {
		client, subject := netip.MustParseAddr(c.client), netip.MustParseAddr(c.subject)
		answer := &dns.Msg{Answer: []dns.RR{&dns.AAAA{AAAA: subject.AsSlice()}}}
		if subject.Is4() {
			answer.Answer[0] = &dns.A{A: net.ParseIP(c.subject)}
		}
		reverse, _ := dns.ReverseAddr(c.subject)
		if host.tellsOfAnotherNetwork(client, dns.Question{Name: "git.corp.example."}, answer) != c.refused ||
			host.tellsOfAnotherNetwork(client, dns.Question{Name: reverse}, new(dns.Msg)) != c.refused {
			t.Errorf("%v asks about %v: want it refused both ways: %t", client, subject, c.refused)
		}
		if answer.Authoritative = true; host.tellsOfAnotherNetwork(client, dns.Question{Name: "."}, answer) {
			t.Errorf("%v is refused its own network's record of %v", client, subject)
		}
	}
	for target, refused := range map[string]bool{"vault.edgevpn.internal.": true, "www.example.com.": false} {
		answer := &dns.Msg{Answer: []dns.RR{&dns.CNAME{Target: target}}}
		if host.tellsOfAnotherNetwork(netip.MustParseAddr("10.1.0.2"), dns.Question{Name: "git.corp.example."}, answer) != refused {
			t.Errorf("an alias of %s: want it refused: %t", target, refused)
		}
	}
}
