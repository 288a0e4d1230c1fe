package config

import (
	"maps"
	"strings"
	"testing"
)

func TestEnvFileReadsAsPeopleSaveIt(t *testing.T) {
	want := map[string]string{"EDGEVPNLOGLEVEL": "debug", "https_proxy": `a "b" \c`}
	for _, content := range []string{
		"EDGEVPNLOGLEVEL=debug\nhttps_proxy=a \"b\" \\c\n",
		"EDGEVPNLOGLEVEL=debug  # for now\nhttps_proxy='a \"b\" \\c' # quoted\n",
		"\ufeff# settings\r\n\r\n edgevpnLogLevel = 'debug' \r\n; more\r\nexport https_proxy=\"a \\\"b\\\" \\\\c\"",
		"\u200b# pasted\nexport\u00a0EDGEVPN\u200bLOGLEVEL\u00a0=\u00a0“debug”\u00a0# it’s\n\u200b\nhttps_proxy=‘a \"b\" \\c’\u200b\n",
		"EDGEVPNLOGLEVEL=\u200bde\u00adbug\u2060\n\thttps_proxy=\t'a \"b\" \\c'\u00a0# note\n",
		"EDGEVPNLOGLEVEL=info\rEDGEVPNLOGLEVEL=debug\rhttps_proxy='a \"b\" \\c'\r",
	} {
		file, err := parseEnv(content, logFlags())
		if err != nil || !maps.Equal(file.Values, want) {
			t.Errorf("%q: got %q, %v", content, file.Values, err)
		}
	}
}

func TestEnvFileErrorsNameTheLineAndQuoteNoValue(t *testing.T) {
	for content, want := range map[string]string{
		"\nsecret":                 "line 2: not a setting",
		"A=1\nB=\"secret":          "line 2: a quote is not closed",
		"A=“secret":                "line 1: a quote is not closed at the end of the value: put the whole value in one pair of quotes; it has U+201C",
		"EDGEVPNLOGLEVL=secret":    "line 1: there is no setting EDGEVPNLOGLEVL",
		"A\x00=\x00s\x00e\x00cret": "line 1: not a setting",
	} {
		_, err := parseEnv(content, logFlags())
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
	}
}

func FuzzEnvFileKeepsWhatIsSet(f *testing.F) {
	f.Add("# note\nA=1\nedgevpnloglevel='x'\n", `a "b" \ $c`)
	f.Fuzz(func(t *testing.T, content, value string) {
		file, err := parseEnv(content, logFlags())
		if err != nil || strings.Contains(value, "\ufeff") {
			return
		}
		text, err := file.With(map[string]string{"EDGEVPNLOGLEVEL": value})
		if err != nil {
			return
		}
		file.Values["EDGEVPNLOGLEVEL"] = value
		if again, err := parseEnv(string(text), logFlags()); err != nil || !maps.Equal(again.Values, file.Values) {
			t.Fatalf("%q reads as %q, %v; want %q", text, again.Values, err, file.Values)
		}
	})
}
