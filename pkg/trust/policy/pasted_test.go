package policy

import (
	"strings"
	"testing"
)

func TestAPastedPolicyReadsAsTyped(t *testing.T) {
	const clean = "# Bob’s – all\nrules:\n  - from: \"*\"\n    to: 'any'\n    ports: 80-90\n    services: wiki\n"
	for _, pasted := range []string{
		strings.NewReplacer(`"*"`, "“*”", "'any'", "‘any’", "0-9", "0–9", "wiki", "wi\u200bki", "- ", "–\u202f").Replace(clean),
		"> " + strings.ReplaceAll(clean, "\n", "\n> "), clean + "```",
		strings.ReplaceAll(clean, "  ", "\t"), strings.NewReplacer("    ", "\t  ", "  - ", "\t-\t").Replace(clean),
	} {
		if got := Text([]byte(pasted)); got != clean {
			t.Errorf("%q reads as %q", pasted, got)
		}
	}
	const named = "rules:\n- {name: “A” team, from: any, to: any}\n"
	if got := Text([]byte(named)); got != named {
		t.Errorf("%q reads as %q", named, got)
	}
	_, err := Parse(Text([]byte("rules:\n  - from: any\n\tto: any\n")), nil)
	if err == nil || !strings.Contains(err.Error(), "not tabs") {
		t.Errorf("tabs among spaces: %v", err)
	}
}
