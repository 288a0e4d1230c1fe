package zones

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestEveryTypeSurvivesTransferUpdateAndSigning(t *testing.T) {
	t.Parallel()
	samples, err := os.ReadFile("../../pkg/services/zones/zonefile/testdata/valid.txt")
	if err != nil {
		t.Fatal(err)
	}
	lines := []string{"$TTL 60", "@ SOA ns. mail. 1 1 1 1 1", "@ NS ns."}
	for i, line := range strings.Split(strings.TrimSpace(string(samples)), "\n") {
		// BIND's tools take these only where they belong, and nsupdate sends no APL record that is empty.
		if kind, _, _ := strings.Cut(line, " "); !slices.Contains(strings.Fields("RRSIG SIG NSEC NSEC3 NSEC3PARAM DS DNSKEY"), kind) && line != "APL" {
			lines = append(lines, fmt.Sprintf("r%d %s", i, line))
		}
	}
	file := strings.Join(lines, "\n") + "\n"
	w := &world{Lab: lab.New(t), t: t}
	w.Require("dig", "nsupdate", "named-checkzone", "dnssec-verify")
	d := w.Cluster(1, "--zone-listen", ":53")[0]
	w.client = w.Host("client", w.Internet())
	d.CLI("zone", "import", origin, d.Host.WriteFile("zone", file))
	w.keyFile = w.client.WriteFile("key", d.CLI("zone", "key", "add", origin, "acme"))

	// records returns BIND's reading of a zone, but for its apex.
	records := func(text string) (below string) {
		compiled := w.client.Run("named-checkzone", "-q", "-i", "none", "-k", "ignore", "-D", "-o", "-", origin, w.client.WriteFile("compile", text))
		for line := range strings.Lines(compiled + "\n") {
			if strings.HasPrefix(line, "r") {
				below += line
			}
		}
		return below
	}
	want := records(file)
	mustContain(t, want, "10 1 1 203.0.113.15")
	script := func(verb string) (script string) {
		for line := range strings.Lines(want) {
			script += "update " + verb + " " + line
		}
		return "check-names off\nzone " + origin + "\n" + strings.TrimSpace(script)
	}
	expect := func(after, want string) {
		if got := records(w.transfer(d)); got != want {
			t.Fatalf("after the %s the zone has\n%s\nand not\n%s", after, got, want)
		}
	}
	expect("import", want)
	w.update(d, script("delete"), "-v")
	expect("deletion", "")
	w.update(d, script("add"), "-v")
	expect("update", want)

	d.CLI("zone", "sign", origin)
	w.client.Run("dnssec-verify", "-z", "-o", origin, w.client.WriteFile("signed", w.transfer(d)))
}
