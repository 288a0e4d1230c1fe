package dns

import (
	"slices"
	"testing"

	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestOldExpressionsThatSpellOneNameResolve(t *testing.T) {
	const value = ` {"1":"10.1.0.7"}`
	var got []string
	for _, name := range (&reader{suffixes: []string{protocol.Domain}, live: entries(
		`A dns ^one\.example\.$`+value, `A dns .*\.apps\.example`+value, `A dns .*`+value, `A dns (a|b)\.example`+value,
		`A dns ^two\.example`+value, `B dns two.example`+value, `A dns web\.edgevpn\.internal`+value, `B names web {}`,
	)}).directory().Names {
		got = append(got, string(name.Owner)+" "+name.Name)
	}
	if want := []string{"A one.example", "A *.apps.example", "B two.example"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
