package dns

import (
	"fmt"
	"net/netip"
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
	if got := fmt.Sprint(r.hostEntries()); got != want {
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
