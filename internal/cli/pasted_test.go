package cli

import (
	"io"
	"strings"
	"testing"
)

func TestPastedArgumentsAreNamed(t *testing.T) {
	t.Setenv("EDGEVPNSTATEDIR", t.TempDir())
	for line, want := range map[string]string{
		"zone record add corp.example @ TXT a –ttl 60":  "the flag --ttl has U+2013",
		"zone import corp.example file —replace":        "the flag --replace has U+2014",
		"status --state\u2011dir=x":                     "the flag --state-dir has U+2011",
		"zone record add corp.example www\u00a0A\u00a0": "argument 2 has U+00A0",
		"dns add wiki\u200b":                            "it has U+200B",
		"dns add mail MX “10 mx.example.”":              "argument 3 has U+201C",
	} {
		if err := run(t.Context(), strings.Split(line, " "), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", line, err, want)
		}
	}
}
