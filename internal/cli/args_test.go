package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config"
)

func TestFlagsMayStandAnywhere(t *testing.T) {
	root := &cli.Command{Flags: config.VPNFlags(), Subcommands: commands()}
	for typed, want := range map[string]string{
		"--state-dir d status":                 "status --state-dir d",
		"--state-dir status status":            "status --state-dir status",
		"ledger --state-dir=d get b k --json":  "ledger get --state-dir=d --json -- b k",
		"ledger put b k -5":                    "ledger put -- b k -5",
		"ledger put b k -- --json":             "ledger put -- b k --json",
		"ledger get status":                    "ledger get -- status",
		"ledger get help --state-dir -h":       "ledger get --state-dir -h -- help",
		"-g -b 9000":                           "-g -b -- 9000",
		"status --state-dir":                   "status --state-dir",
		"--dht=false --mdns statsu --port 400": "--dht=false --mdns --port 400 -- statsu",
	} {
		if got := arrange(root, strings.Fields(typed)).args(); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s: got %q, want %s", typed, got, want)
		}
	}
}

func FuzzArrangeKeepsOperandsInOrder(f *testing.F) {
	f.Add("b", "k", "-5")
	f.Add("--", "--json", "")
	root := &cli.Command{Flags: config.VPNFlags(), Subcommands: commands()}
	f.Fuzz(func(t *testing.T, a, b, c string) {
		arrange(root, []string{a, b, c})
		args := []string{"ledger", "put", "--", a, b, c}
		if got := arrange(root, args).args(); !slices.Equal(got, args) {
			t.Errorf("got %q", got)
		}
	})
}

func TestTypedValues(t *testing.T) {
	for _, test := range []struct {
		typed  string
		isJSON bool
		want   blockchain.Data // empty for an error
	}{
		{"hello", false, `"hello"`},
		{"", false, `""`},
		{"007", false, `"007"`},
		{"1.10", false, `"1.10"`},
		{`"quoted"`, false, `"\"quoted\""`},
		{`{"a":1}`, false, `{"a":1}`},
		{`[draft`, false, `"[draft"`},
		{"1.10", true, `1.10`},
		{"hello", true, ""},
		{"\xff", false, ""},
	} {
		if got, err := parseValue(test.typed, test.isJSON); got != test.want || (err != nil) != (test.want == "") {
			t.Errorf("parseValue(%q, %v) = %s, %v; want %s", test.typed, test.isJSON, got, err, test.want)
		}
	}
}
