package text

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestPastedTextIsRetyped(t *testing.T) {
	for pasted, want := range map[string]string{
		"a:\u00a0“b\u200b–c”\u2028‘é’": "a: \"b-c\"\n'é'",
		`a: "b “c”" # d – “e”`:         `a: "b “c”" # d – “e”`,
		"a: ['b\u00ad', “c”]\n# ’":     "a: ['b', \"c\"]\n# ’",
		"a: it's “b” or c's\xff":       "a: it's \"b\" or c's\xff",
	} {
		if got := RetypeYAML(pasted); got != want {
			t.Errorf("%q is %q, want %q", pasted, got, want)
		}
	}
}

func TestAHintNamesTheCharacter(t *testing.T) {
	for s, want := range map[string]string{"a\u2060": "U+2060 (an invisible", "\x93a": "not UTF-8", "caf\xe9 é": "", "a\u2212": "dash"} {
		if got := Hint(s); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%q: %q", s, got)
		}
	}
}

func TestJSONIsAsLongAsItsText(t *testing.T) {
	const value = "<a>&\u2028\\u2029"
	got, err := JSON(value)
	var again string
	if err != nil || len(got) != len(value)+len(`"\"`) || json.Unmarshal([]byte(got), &again) != nil || again != value {
		t.Errorf("got %s, %v", got, err)
	}
}
