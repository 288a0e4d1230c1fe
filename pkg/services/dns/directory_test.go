package dns

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/mudler/edgevpn/api/types"
)

func TestAPublishedNameHasAPublisherAndLeadsSomewhere(t *testing.T) {
	d := &Directory{Directory: types.Directory{
		Suffixes: []string{"edgevpn.internal"},
		Hosts:    []Host{{Name: "nas", ID: "n", Addresses: []netip.Addr{netip.MustParseAddr("10.1.0.2")}}},
		Names: []Name{
			{Name: "*.apps.edgevpn.internal", Owner: "a", Records: Records{"A": "10.1.0.3"}},
			{Name: "*.corp.example", Owner: "c", Records: Records{"CNAME": "docs.edgevpn.internal."}},
			{Name: "docs.edgevpn.internal", Owner: "d", Records: Records{"CNAME": "nas.edgevpn.internal."}},
			{Name: "loop.edgevpn.internal", Owner: "l", Records: Records{"CNAME": "loop.edgevpn.internal."}},
		},
	}}
	for name, want := range map[string]string{
		"docs": "d [10.1.0.2]", "git.apps": "a [10.1.0.3]", "git.apps.edgevpn.internal": "a [10.1.0.3]", "a.b.corp.example": "c [10.1.0.2]",
		"loop": "l []", "nas": " []", "apps": " []", `no\`: " []", "": " []",
	} {
		if publisher, addresses := d.FindPublished(name); fmt.Sprintf("%s %v", string(publisher), addresses) != want {
			t.Errorf("%s: got %q %v, want %s", name, string(publisher), addresses, want)
		}
	}
}
