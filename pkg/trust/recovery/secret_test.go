package recovery

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

var sample = Secret{[secretSize]byte([]byte("\x00\x42twenty bytes, or s"))}

// People keep secrets for years, so neither the text nor the key may ever change.
func TestFormatIsFixed(t *testing.T) {
	if got := sample.Text() + " " + sample.ID().String(); got != "01178-XV5DS-T7J83-2F5T6-AWSC4-1QQ48-3K10R-A4QT6 12D3KooWQ6oqmLET6pnbmfkFjKitVUkzEFwpJMejVGmU31LdSwiy" {
		t.Error(got)
	}
}

func TestSecretReadsAsPeopleKeepIt(t *testing.T) {
	text := sample.Text()
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text + "\r\n")
	for _, kept := range []string{
		text, wide, "\ufeff“" + strings.ToLower(text) + "”\r\n",
		strings.ReplaceAll(text, "-", ""), strings.ReplaceAll(text, "-", " – "), strings.ReplaceAll(text, "-", "\n"),
		strings.NewReplacer("0", "o", "1", "l").Replace(text),
		strings.ReplaceAll(text, "-", "\u2011\u200b\u00a0"), "# paper copy\n> \t" + text,
		"office VPN, 2026\nRecovery secret: " + text + "\nagain: " + text,
	} {
		if got, err := Parse([]byte(kept)); err != nil || got != sample {
			t.Errorf("%q: %v", kept, err)
		}
	}
}

func TestTypingErrorsAreCaught(t *testing.T) {
	text := strings.ReplaceAll(sample.Text(), "-", "")
	faulty := []string{"", text + New().Text(), text + strings.Repeat(" ", MaxText)}
	for i := range text {
		faulty = append(faulty, text[:i]+text[i+1:])
		for _, wrong := range strings.ReplaceAll(alphabet, text[i:i+1], "") {
			faulty = append(faulty, text[:i]+string(wrong)+text[i+1:])
		}
		if i > 0 && text[i-1] != text[i] {
			faulty = append(faulty, text[:i-1]+text[i:i+1]+text[i-1:i]+text[i+1:])
		}
	}
	for _, typed := range faulty {
		if _, err := Parse([]byte(typed)); err == nil || strings.Contains(err.Error(), text[5:10]) {
			t.Errorf("%.50q gives %v", typed, err)
		}
	}
}

func TestSecretStaysOutOfLogs(t *testing.T) {
	if got := fmt.Sprintf("%v %+v %x", sample, &sample, sample); got != "recovery secret recovery secret recovery secret" {
		t.Error(got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample.Text()))
	f.Add([]byte("\xff\xfe0\x00"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if got, err := Parse(text); err == nil && got != sample {
			t.Errorf("%q passes the check", text)
		}
	})
}
