package dns

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
)

// zoneOf is the authority for one domain.
type zoneOf string

func (z zoneOf) Respond(_ *dns.Msg, q dns.Question, _ bool) (onward string, found bool) {
	return "", dns.IsSubDomain(string(z), q.Name)
}

func TestTheHostsFileGetsNoLineThatShadowsAnotherName(t *testing.T) {
	address := netip.MustParseAddr
	d := &Directory{Directory: types.Directory{
		Suffixes: []string{"edgevpn.internal"},
		Subnets:  []netip.Prefix{netip.MustParsePrefix("10.1.0.0/24"), netip.MustParsePrefix("fd00::/64")},
		Hosts: []Host{
			{Name: "localhost", Addresses: []netip.Addr{address("127.0.0.1"), address("192.168.1.1"), address("10.1.0.3")}},
			{Name: "nas", Addresses: []netip.Addr{address("10.1.0.2"), address("fd00::2")}},
		},
		Names: []Name{
			{Name: "*.nas.edgevpn.internal", Records: Records{"A": "10.1.0.2"}},
			{Name: "bank.example", Records: Records{"A": "10.1.0.3"}},
			{Name: "git.corp.example", Records: Records{"A": "10.1.0.2"}},
			{Name: "loop.edgevpn.internal", Records: Records{"CNAME": "loop.edgevpn.internal."}},
			{Name: "nas.edgevpn.internal", Records: Records{"A": "10.1.0.3"}},
			{Name: "photos.edgevpn.internal", Records: Records{"CNAME": "NAS.edgevpn.internal."}},
			{Name: "router.edgevpn.internal", Records: Records{"A": "192.168.1.1"}},
			{Name: "www.zone.corp.example", Records: Records{"A": "10.1.0.3"}},
		},
	}}
	r := &Resolver{source: NewFeed(d), allowed: map[string]bool{"corp.example.": true}, config: Config{Authorities: []Authority{zoneOf("zone.corp.example.")}}}
	const want = "[{10.1.0.3 localhost.edgevpn.internal} {10.1.0.2 nas.edgevpn.internal} {fd00::2 nas.edgevpn.internal} " +
		"{10.1.0.2 git.corp.example} {10.1.0.2 photos.edgevpn.internal} {fd00::2 photos.edgevpn.internal}]"
	if got := strings.ReplaceAll(fmt.Sprint(r.hostEntries()), " false}", "}"); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	for i := range maxPublishedLines {
		d.Names = append(d.Names, Name{Name: fmt.Sprint("n", i, ".edgevpn.internal"), Records: Records{"A": "10.1.0.3"}})
	}
	r.source = NewFeed(&Directory{Directory: d.Directory})
	if got := len(r.hostEntries()); got != 3+maxPublishedLines {
		t.Errorf("a flood of names makes %d lines", got)
	}
}

func TestShortNamesLeadOnlyToTheMemberThatTheyWereConfirmedFor(t *testing.T) {
	address := netip.MustParseAddr
	d := &Directory{Directory: types.Directory{
		Suffixes: []string{"edgevpn.internal"},
		Subnets:  []netip.Prefix{netip.MustParsePrefix("10.1.0.0/24")},
		Hosts: []Host{
			{Name: "db", Addresses: []netip.Addr{address("10.1.0.3")}},
			{Name: "db-k3fq9a", ShortNames: []string{"db"}, Addresses: []netip.Addr{address("192.168.1.1"), address("10.1.0.2")}},
		},
	}}
	const want = "[{10.1.0.3 db.edgevpn.internal false} {10.1.0.2 db-k3fq9a.edgevpn.internal false} {10.1.0.2 db true}]"
	if got := fmt.Sprint((&Resolver{source: NewFeed(d)}).hostEntries()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	for name, want := range map[string]string{"db": "[10.1.0.2]", "db-k3fq9a": "[]", "x.db": "[]"} {
		if got, _ := d.Addresses(name + ".confirmed.edgevpn.internal"); fmt.Sprint(got) != want {
			t.Errorf("%s leads to %v", name, got)
		}
	}
}
