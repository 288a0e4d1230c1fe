package forward

import "testing"

func TestParseAddress(t *testing.T) {
	for given, want := range map[string]string{
		"8080": "127.0.0.1:8080", " db.lan:5432\r": "db.lan:5432", "[::1]:22": "[::1]:22", ":80": ":80",
		"": "", "db.lan": "", "::1": "", "a:0": "", "a:65536": "", "a:http": "", "http://a:80": "", "a b:80": "", "é:80": "",
	} {
		if got, err := ParseAddress(given); got != want || (err == nil) != (want != "") {
			t.Errorf("ParseAddress(%q) = %q, %v; want %q", given, got, err, want)
		}
	}
}
