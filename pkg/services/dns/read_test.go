package dns

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// entries are lines of "OWNER BUCKET KEY VALUE".
func entries(lines ...string) func(string) []blockchain.Record {
	return func(bucket string) (records []blockchain.Record) {
		for i, line := range lines {
			if f := strings.SplitN(line, " ", 4); f[1] == bucket {
				records = append(records, blockchain.Record{Owner: peer.ID(f[0]), Key: f[2], Value: blockchain.Data(f[3]), Version: uint64(i)})
			}
		}
		return records
	}
}

// lan is a Tunnel on a host whose own network is that range.
type lan netip.Prefix

func (lan) Subnet() netip.Prefix      { return netip.MustParsePrefix("10.1.0.0/24") }
func (l lan) OnLAN(a netip.Addr) bool { return netip.Prefix(l).Contains(a) }
func (lan) Changed() <-chan struct{}  { return nil }

func TestEveryHostHasADistinctName(t *testing.T) {
	r := reader{suffixes: []string{protocol.Domain}, tunnel: lan(netip.MustParsePrefix("192.168.1.0/24")), live: entries(
		`A nodes A {"Name":"web","VPN":true}`, `A names old {}`, `A names web {}`, `A names wiki {"Published":true}`, `A machines 10.1.0.1 {}`,
		`B nodes B {"Name":"web","VPN":true}`, `B machines 10.1.0.2 {"Withheld":true}`,
		`C machines 10.1.0.3 {"Hostname":"Legacy.lan"}`, `C machines 192.168.1.1 {"Hostname":"Legacy.lan"}`,
		`D machines 10.1.0.4 {"Hostname":"twin"}`, `E machines 10.1.0.5 {"Hostname":"twin"}`,
		`F nodes F {"Name":"relay"}`, `G machines nonsense {}`,
	)}
	d := r.directory()
	derived := func(id string) netip.Addr { return protocol.DerivedAddress(protocol.NetworkID{}, []byte(id)) }
	tail := func(id peer.ID) string { return strings.ToLower(id.String()) }
	want := []Host{
		{Name: "legacy", ID: "C", Addresses: addresses("10.1.0.3")},
		{Name: "twin-" + tail("D"), ID: "D", Addresses: addresses("10.1.0.4")},
		{Name: "twin-" + tail("E"), ID: "E", Addresses: addresses("10.1.0.5")},
		{Name: "web", ID: "A", Addresses: append(addresses("10.1.0.1"), derived("A"))},
		{Name: "web-" + tail("B"), ID: "B", Addresses: []netip.Addr{derived("B")}},
	}
	if fmt.Sprint(d.Hosts) != fmt.Sprint(want) {
		t.Errorf("got  %v\nwant %v", d.Hosts, want)
	}
	for name, want := range map[string]peer.ID{"WEB": "A", "web.EdgeVPN.internal.": "A", "web.example": "", "wiki": "", "": ""} {
		if got, _ := d.FindHost(name); got != want {
			t.Errorf("FindHost(%q) = %q, want %q", name, string(got), string(want))
		}
	}
}

func TestNobodyPublishesUnderAnothersLabel(t *testing.T) {
	lines := []string{`A names a {}`, `A names apps {"Published":true}`, `C machines 10.1.0.3 {"Hostname":"legacy"}`}
	for _, name := range []string{
		"A *.apps.edgevpn.internal", "A x.a.mesh.example", "B free.edgevpn.internal", "B outside.example",
		"B a.edgevpn.internal", "B *.a.edgevpn.internal", "B x.apps.edgevpn.internal", "B apps.mesh.example", "B legacy.edgevpn.internal",
		"B *.edgevpn.internal", "B *.mesh.example", "B mesh.example", "B .*", "B A.edgevpn.internal", "B 1.0.1.10.in-addr.arpa",
	} {
		lines = append(lines, strings.Replace(name, " ", " dns ", 1)+` {"1":"10.1.0.9"}`)
	}
	var got []string
	for _, n := range (&reader{live: entries(lines...), suffixes: []string{protocol.Domain, "mesh.example"}}).directory().Names {
		got = append(got, n.Name)
	}
	if want := "[*.apps.edgevpn.internal x.a.mesh.example free.edgevpn.internal outside.example]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
