package cli

import (
	"encoding/base64"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// wantRefusal requires a failure that prints one line, with all the words.
func wantRefusal(t *testing.T, r lab.Result, words ...string) {
	t.Helper()
	if r.Code != 1 || r.Stdout != "" || strings.Count(r.Stderr, "\n") != 1 {
		t.Errorf("want exit code 1 and one line on stderr, got %s", r)
	}
	for _, word := range words {
		if !strings.Contains(r.Stderr, word) {
			t.Errorf("the error lacks %q: %s", word, r.Stderr)
		}
	}
}

func TestBadInputIsOneLineWithCauseAndFix(t *testing.T) {
	l := lab.New(t, lab.Large)
	h := l.Host("a", l.LAN())
	token := l.Token()
	h.ListenPacket("udp", ":4001")
	h.Listen("tcp", ":4002")
	h.Listen("tcp", "127.0.0.1:4003")
	file := h.WriteFile("file", "")
	readOnly := h.SmallDisk(1 << 20)
	h.Run("mount", "-o", "remount,ro", readOnly)

	with := func(args ...string) []string {
		return slices.Concat([]string{l.Binary(), "--dht=false", "--token", token}, args)
	}
	for _, test := range []struct {
		name    string
		command []string
		words   []string
	}{
		{"no token", []string{l.Binary()}, []string{"no token", "edgevpn -g -b"}},
		{"cut-off token", with("--token", token[:len(token)/2]), []string{"cut off", "copy"}},
		{"token without its last characters", with("--token", token[:len(token)-8]), []string{"cut off", "copy"}},
		{"garbled token", with("--token", token[:40]+"!?"+token[42:]), []string{"garbled"}},
		{"empty token file", with("--token-file", file), []string{file, "empty"}},
		{"missing config", with("--config", "nowhere.yaml"), []string{"nowhere.yaml", "no such file"}},
		{"token as a file name", with("--token-file", token), []string{"--token"}},
		{"token as a command", []string{l.Binary(), token}, []string{"unknown command"}},
		{"address", with("--address", "10.1.0.300/24"), []string{"10.1.0.300/24", "--address"}},
		{"command", with("statsu"), []string{`"statsu"`, "status"}},
		{"subcommand", []string{l.Binary(), "ledger", "gte"}, []string{`"gte"`, "get"}},
		{"flag", with("--adress", "10.1.0.1/24"), []string{"adress", "--help"}}, //nolint:misspell // on purpose
		{"mode", with("--ownership", "enforec"), []string{"enforec", "observe"}},
		{"empty mode", with("--ownership", ""), []string{"--ownership", "observe"}},
		{"lease", with("--ownership-ttl", "1"), []string{"--ownership-ttl", "10"}},
		{"log level", with("--log-level", "loud"), []string{"loud", "debug"}},
		{"UDP port in use", with("--port", "4001"), []string{"4001", "in use", "--port"}},
		{"TCP port in use", with("--port", "4002"), []string{"4002", "in use", "--port"}},
		{"API port in use", with("--api", "--api-listen", "127.0.0.1:4003"), []string{"4003", "in use"}},
		{"API open to other hosts", with("--api", "--api-listen", ":4004"), []string{"--api-token"}},
		{"read-only state", with("--state-dir", readOnly), []string{"read-only", "--state-dir"}},
		{"state in a file", with("--state-dir", filepath.Join(file, "state")), []string{"not a directory", "--state-dir"}},
		{
			"no CAP_NET_ADMIN",
			append([]string{"setpriv", "--bounding-set=-net_admin", "--inh-caps=-net_admin"}, with()...),
			[]string{"CAP_NET_ADMIN", "root"},
		},
		{
			"no /dev/net/tun",
			append([]string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs none /dev/net && exec "$@"`, "sh"}, with()...),
			[]string{"/dev/net/tun", "modprobe"},
		},
		{
			"a refused /dev/net/tun",
			append([]string{"unshare", "--mount", "sh", "-c", `mount --bind -o nodev /dev/net/tun /dev/net/tun && exec "$@"`, "sh"}, with()...),
			[]string{"/dev/net/tun may not be opened", "--device"},
		},
		{"no daemon", []string{l.Binary(), "status"}, []string{"no daemon", "--state-dir"}},
		{"neither daemon nor token", []string{l.Binary(), "service-add", "ssh", "22"}, []string{"no daemon", "needs no daemon"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := h.Try(test.command[0], test.command[1:]...)
			wantRefusal(t, r, test.words...)
			if strings.Contains(r.Stderr, token[60:100]) {
				t.Errorf("the error shows the token: %s", r.Stderr)
			}
		})
	}
	if links := h.Run("ip", "-brief", "link"); strings.Contains(links, "edgevpn") {
		t.Errorf("a device was left behind:\n%s", links)
	}
}

func TestGeneratedToken(t *testing.T) {
	l := lab.New(t, lab.Large)
	h := l.Host("a", nil)
	form := regexp.MustCompile(`^otp:
  dht:
    interval: 90
    key: [a-zA-Z0-9]{43}
    length: 43
  crypto:
    interval: 90
    key: [a-zA-Z0-9]{43}
    length: 43
room: [a-zA-Z0-9]{43}
rendezvous: [a-zA-Z0-9]{43}
mdns: [a-zA-Z0-9]{43}
max_message_size: 20971520
$`)
	token := h.Try(l.Binary(), "-g", "-b", "--key-otp-interval", "90").Stdout
	if yaml, err := base64.StdEncoding.DecodeString(token); err != nil || !form.Match(yaml) || strings.Contains(token, "\n") {
		t.Errorf("-g -b printed %q (%v)", token, err)
	}
	if yaml := h.Try(l.Binary(), "-g", "--key-otp-interval", "90").Stdout; !form.MatchString(strings.TrimSuffix(yaml, "\n")) {
		t.Errorf("-g printed %q", yaml)
	}
}

// However each member was given the token, they all meet.
func TestEveryWayToGiveTheToken(t *testing.T) {
	l := lab.New(t, lab.Large)
	lan := l.LAN()
	token := l.Token()
	yaml, err := base64.StdEncoding.DecodeString(token)
	if err != nil {
		t.Fatal(err)
	}
	wrapped := regexp.MustCompile(`.{76}`).ReplaceAllString(token, "$0\r\n")

	daemons := []*lab.Daemon{l.Host("variable", lan).Daemon(), l.Host("flag", lan).Daemon("--token", ` "`+token+`" `)}
	for flag, content := range map[string]string{
		"token-file": "\uFEFF" + wrapped + "\r\n",
		"config":     "\uFEFF" + strings.ReplaceAll(string(yaml), "\n", "\r\n"),
	} {
		h := l.Host(flag, lan)
		daemons = append(daemons, h.Daemon("--"+flag, h.WriteFile("secret", content)))
	}
	for _, d := range daemons[1:] {
		d.Token = ""
	}
	l.StartAll(daemons...)
	l.WaitSettled(lab.Patience, daemons...)
}
