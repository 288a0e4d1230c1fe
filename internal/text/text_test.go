package text_test

import (
	"testing"

	"github.com/mudler/edgevpn/internal/text"
)

func TestPlain(t *testing.T) {
	for in, want := range map[string]string{
		`it's "a/b" \ <é> 日本`: `it's "a/b" \ <é> 日本`,
		"\x1b[2Jgone":         `\x1b[2Jgone`,
		"two\r\nlines\t":      `two\r\nlines\t`,
		"exe\u202etxt":        `exe\u202etxt`,
		"\u009b\u2028":        `\u009b\u2028`,
		"bad\xffbyte":         `bad\xffbyte`,
	} {
		if got := text.Plain(in); got != want {
			t.Errorf("Plain(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestPlainJSON(t *testing.T) {
	got := text.PlainJSON("{\n\"é\": \"\u009b\u202e\U000e0001\x7f\"}")
	if want := "{\n\"é\": " + `"\u009b\u202e\udb40\udc01\u007f"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
