package policy

import (
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestWithNameAddsOneGrantAndKeepsTheRest(t *testing.T) {
	for text, keeps := range map[string]string{
		"":                                  "",
		"# nothing yet\n":                   "# nothing yet",
		"grants:\n":                         "",
		"grants: {names: {db: db1}}\n":      "db: db1",
		"Grants:\n  names:\n    wiki: db\n": "",
		"# top\r\nrules:\r\n  - {from: a, to: b, ports: 22} # why\r\n": "ports: 22} # why",
		"---\n# title\n---\nrules: [{from: a, to: b}]\n---\n":          "from: a",
	} {
		edited, err := WithName(text, "wiki", "123")
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		p, err := Parse(edited, func(name string) (peer.ID, error) { return peer.ID(name), nil })
		if err != nil || p.Grants.Labels()["wiki"] != "123" || !strings.Contains(edited, keeps) {
			t.Errorf("%q became %q: %v", text, edited, err)
		}
	}
	if edited, err := WithName("grants: {names: &both {a: b}, services: *both}\n", "wiki", "web"); err == nil {
		t.Errorf("a service is granted too:\n%s", edited)
	}
}
