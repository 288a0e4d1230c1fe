package token_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/mudler/edgevpn/pkg/config/token"
)

const document = `otp:
  dht:
    interval: 360
    key: DhtSecret1111111111111111111111111111111111
    length: 43
  crypto:
    interval: 360
    key: CryptoSecret2222222222222222222222222222222
    length: 43
room: RoomSecret333333333333333333333333333333333
rendezvous: RendezvousSecret444444444444444444444444444
mdns: MdnsSecret555555555555555555555555555555555
max_message_size: 20971520
`

func encode(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func mustParse(t *testing.T, text string) token.Network {
	t.Helper()
	n, err := token.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestGeneratedTokenHasTheFormatOf035(t *testing.T) {
	n := token.Generate(token.DefaultInterval)
	secret := regexp.MustCompile(`[a-zA-Z0-9]{43}\b`)
	if got, want := secret.ReplaceAllString(n.YAML(), "X"), secret.ReplaceAllString(document, "X"); got != want {
		t.Fatalf("generated\n%s\nwant\n%s", got, want)
	}
	if n.Base64() != encode(n.YAML()) {
		t.Error("the token is not the YAML in padded base64")
	}
	seen := map[string]bool{}
	for _, s := range secret.FindAllString(n.YAML()+token.Generate(1).YAML(), -1) {
		seen[s] = true
	}
	if len(seen) != 10 {
		t.Errorf("two tokens hold %d different secrets, want 10", len(seen))
	}
}

func TestReadsWhatPeopleSave(t *testing.T) {
	tok := encode(document)
	wrapped := regexp.MustCompile(`.{76}`).ReplaceAllString(tok, "$0\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(tok + "\r\n")
	if err != nil {
		t.Fatal(err)
	}
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for name, text := range map[string]string{
		"token":                  tok,
		"token and newline":      tok + "\n",
		"token with BOM, CRLF":   "\ufeff" + tok + "\r\n",
		"token in spaces":        " \t" + tok + "  ",
		"token in double quotes": `"` + tok + `"` + "\n",
		"token in single quotes": " '" + tok + "' ",
		"token in curly quotes":  "“" + tok + "”",
		"token wrapped":          wrapped + "\n",
		"token wrapped, CRLF":    crlf(wrapped),
		"token in UTF-16":        utf16,
		"token of a CRLF file":   encode("\ufeff" + crlf(document)),
		"token of a bare line":   encode(strings.TrimSpace(document)),
		"YAML":                   document,
		"YAML with BOM, CRLF":    "\ufeff" + crlf(document),
		"YAML in quotes":         `"` + document + `"`,
		"YAML in spaces":         "\n  " + document + "   \n",
		"YAML with a margin":     "    " + strings.ReplaceAll(document, "\n", "\n    "),
		"YAML, trailing spaces":  strings.ReplaceAll(document, "\n", "  \n"),
		"YAML, capital keys":     strings.NewReplacer("room:", "Room:", "otp:", "OTP:", "key:", "KEY:").Replace(document),
		"YAML, unknown keys":     "# ours\n" + document + "colour: blue\n",
	} {
		if got, err := token.Parse([]byte(text)); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got.YAML() != document {
			t.Errorf("%s reads as\n%s", name, got.YAML())
		}
	}
}

func TestEveryCutTokenIsRefusedOrWhole(t *testing.T) {
	tok := encode(document)
	for n := 1; n < len(tok); n++ {
		for _, cut := range []string{tok[:n], tok[n:]} {
			if got, err := token.Parse([]byte(cut)); err == nil && got.YAML() != document {
				t.Errorf("%d of %d characters read as\n%s", len(cut), len(tok), got.YAML())
			}
		}
	}
}

func TestErrorsNameTheCauseAndNoSecret(t *testing.T) {
	for text, cause := range map[string]string{
		" \n":                                "it is empty",
		"not a token!":                       "base64",
		encode("\x00\x01\x02"):               "YAML",
		strings.Repeat("A", token.MaxSize+1): "bytes long",
		strings.Replace(document, "room", "r00m", 1):                   "no room",
		strings.Replace(document, "360", "0", 1):                       "no otp.dht.interval",
		strings.Replace(document, "length: 43", "length: Secret43", 1): "line 5",
	} {
		_, err := token.Parse([]byte(text))
		if !errors.Is(err, token.ErrInvalid) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "Secret") {
			t.Errorf("got %v, want an error about %q that quotes nothing", err, cause)
		}
	}
}

func TestPrintingGivesNothingAway(t *testing.T) {
	n := mustParse(t, document)
	if printed := fmt.Sprintf("%v %+v %#v %s", n, &n, n, n); strings.Contains(printed, "Secret") {
		t.Fatalf("printed %s", printed)
	}
}

// The ID names the folder that holds a user's identity, so it may never change.
func TestNetworkID(t *testing.T) {
	n := mustParse(t, document)
	if got, want := n.ID().String(), "09a151e3dd4e3bc83b87d17e0c716a50"; got != want {
		t.Errorf("ID %s, want %s", got, want)
	}
	for secret, counts := range map[string]bool{"CryptoSecret": true, "RoomSecret": true, "MdnsSecret": false} {
		other := mustParse(t, strings.Replace(document, secret, "Other", 1))
		if differs := other.Key("x") != n.Key("x"); differs != counts {
			t.Errorf("changing %s changes the keys: %v, want %v", secret, differs, counts)
		}
	}
	if n.Key("x") == n.Key("y") {
		t.Error("two labels give one key")
	}
}

func TestBucketNamesKeepTheirCase(t *testing.T) {
	n := mustParse(t, document+"Buckets:\n  Leases:\n    Owner: key\n")
	if got := n.Buckets["Leases"].Owner; got != "key" {
		t.Fatalf("buckets %v", n.Buckets)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(document))
	f.Add([]byte(encode(document)))
	f.Add([]byte("\ufeff'" + document + "buckets: {a: {ttl: 5s}}'"))
	f.Fuzz(func(t *testing.T, text []byte) {
		n, err := token.Parse(text)
		if err != nil {
			if !errors.Is(err, token.ErrInvalid) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("unnamed or long error %q", err)
			}
			return
		}
		if again := mustParse(t, n.Base64()); again.ID() != n.ID() || !reflect.DeepEqual(again.OTP, n.OTP) {
			t.Fatalf("%q came back as %q", n.YAML(), again.YAML())
		}
	})
}

func TestReadsWhatPeoplePaste(t *testing.T) {
	tok := encode(document)
	wrapped := regexp.MustCompile(`.{76}`).ReplaceAllString(tok, "$0\n")
	for _, text := range []string{
		"# office\n" + tok, "# note: the token: ours\r\n" + tok + " # since May\r\n", "#" + encode("old") + "\n" + wrapped,
		"EDGEVPNTOKEN=" + tok, "export EDGEVPNTOKEN=“" + tok + "”\n", "A=1\nEDGEVPNTOKEN='" + wrapped + "'\nEDGEVPNNAME=nas\n",
		"EDGEVPNTOKEN=" + wrapped + "\nIFACE=vpn0", "  - EDGEVPNTOKEN=" + tok, "EDGEVPNTOKEN: " + tok, `Environment="EDGEVPNTOKEN=` + tok + `"`,
		`$env:EDGEVPNTOKEN = "` + tok + `"`, "sudo edgevpn --token " + tok + " --name nas", "Token: " + tok, "Here is the invite:\n\n" + wrapped,
		"```text\n" + tok + "\n```\n", "> " + strings.ReplaceAll(wrapped, "\n", "\n> "), "„" + tok + "“",
		"\u200b" + tok[:9] + "\u00ad" + tok[9:50] + "\u00a0" + tok[50:] + "\u2060",
		strings.ReplaceAll(document, "  ", "\t"), strings.ReplaceAll(document, "    ", "\t"), encode(strings.ReplaceAll(document, "  ", "\t")),
		strings.ReplaceAll(document, " ", "\u00a0"), strings.ReplaceAll(document, "\n", "\u00a0\n"),
		"```yaml\n" + document + "```\n", "> " + strings.ReplaceAll(document, "\n", "\n> "),
		"# Bob’s network – “office”\n" + document, "“" + document + "”", document + "token: unused\nnote: “a” b\n",
		strings.NewReplacer("  ", "\t", "Room", "“Room", "3\nrend", "3”\nrend").Replace(document),
	} {
		if got, err := token.Parse([]byte(text)); err != nil || got.YAML() != document {
			t.Errorf("%q: %v\n%s", text, err, got.YAML())
		}
	}
}

func TestPastedSecretsNeverMakeAnotherNetworkUnasked(t *testing.T) {
	const room = "RoomSecret333333333333333333333333333333333"
	for pasted, character := range map[string]string{
		"“" + room + "”": "U+201C", "‘" + room + "’": "U+2018", room + "\u00a0": "U+00A0", "\u200b" + room: "U+200B",
		room + "\ufeff": "U+FEFF", "a–b": "U+2013", "\x93" + room + "\x94": "not UTF-8",
	} {
		text := "\n" + strings.Replace(document, room, pasted, 1)
		for _, form := range []string{text, encode(text)} {
			_, err := token.Parse([]byte(form))
			doubt, ok := errors.AsType[*token.PastedError](err)
			if !ok || !strings.Contains(err.Error(), "line 11") || !strings.Contains(err.Error(), character) || strings.Contains(err.Error(), "Secret") {
				t.Fatalf("%q: %v", pasted, err)
			}
			// What install and invite write of such a network is beyond doubt.
			if again := mustParse(t, doubt.Verbatim.Base64()); !again.Pasted() || again.ID() != doubt.Verbatim.ID() {
				t.Errorf("%q comes back as %q", pasted, again.RoomName)
			}
		}
	}
}

func TestNoErrorAdvisesANewToken(t *testing.T) {
	tok := encode(document)
	for text, cause := range map[string]string{
		"# only a note\n":                                                  "it is empty",
		"# note\n" + tok[:80] + "…":                                        `line 2 has "\u2026"`,
		"EDGEVPNTOKEN=" + tok + "\ntoken: " + tok:                          "several tokens",
		strings.NewReplacer("  ", "\t", "Room", "Ro–om").Replace(document): "line 10 of its YAML has U+2013",
	} {
		if _, err := token.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "new token") {
			t.Errorf("got %v, want an error about %q", err, cause)
		}
	}
}
