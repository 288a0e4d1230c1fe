package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// pair starts two members that know each other.
func pair(t *testing.T, argsOfB ...string) (l *lab.Lab, a, b *lab.Daemon) {
	l = lab.New(t, lab.Large)
	lan := l.LAN()
	a = l.Host("a", lan).Daemon("--address", "10.1.0.1/24")
	b = l.Host("b", lan).Daemon(append([]string{"--address", "10.1.0.2/24"}, argsOfB...)...)
	l.StartAll(a, b)
	l.WaitSettled(lab.Patience, a, b)
	return l, a, b
}

func wantWords(t *testing.T, output string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(output, word) {
			t.Errorf("%q is missing from:\n%s", word, output)
		}
	}
}

func TestLedgerCommands(t *testing.T) {
	t.Parallel()
	l, a, b := pair(t)
	watch := b.Host.Spawn(l.Binary(), "ledger", "watch", "notes")
	watch.WaitLog("watching", lab.Patience)

	values := map[string]string{
		"plain": "hello", "a/b c?#%": "http://x/../y?z=<&>", "..": "-5", "clé": "naïve\nline", "object": `{"n":1}`,
	}
	for key, value := range values {
		a.CLI("ledger", "put", "notes", key, value)
	}
	l.WaitSettled(lab.Patience, a, b)
	for key, want := range values {
		if got := b.CLI("ledger", "get", "notes", key); got != want {
			t.Errorf("get %q printed %q, want %q", key, got, want)
		}
	}
	var bucket struct {
		Plain  string
		Object struct{ N int }
	}
	if err := json.Unmarshal([]byte(b.CLI("ledger", "get", "notes")), &bucket); err != nil || bucket.Plain != "hello" || bucket.Object.N != 1 {
		t.Errorf("the bucket reads as %+v (%v)", bucket, err)
	}
	wantWords(t, strings.Join(strings.Fields(b.CLI("ledger", "list")), " "), `notes plain a "hello"`, "machines 10.1.0.2 b")

	b.CLI("ledger", "delete", "notes", "plain")
	l.WaitSettled(lab.Patience, a, b)
	wantRefusal(t, a.Try("ledger", "get", "notes", "plain"), "no key")
	wantRefusal(t, a.Try("ledger", "delete", "notes", "plain"), "no key")
	wantRefusal(t, a.Try("ledger", "get", "nothing"), "nothing in bucket")
	wantRefusal(t, a.Try("ledger", "put", "notes", "key", "two", "words"), "quotes")
	watch.WaitLog(`put  notes  plain  "hello"`, lab.Patience)
	watch.WaitLog("delete  notes  plain", lab.Patience)
	watch.Stop()

	wantRefusal(t, b.Try("ledger", "delete", "machines", "10.1.0.1"), "10.1.0.1")
	stolen := strings.ReplaceAll(b.CLI("ledger", "get", "machines", "10.1.0.1"), a.ID(), b.ID())
	wantRefusal(t, b.Try("ledger", "put", "machines", "10.1.0.1", stolen), a.ID())
	wantWords(t, b.CLI("ledger", "why", "machines", "10.1.0.1"), a.ID(), "live", "refused")
	wantWords(t, b.CLI("ledger", "verify"), "all good")
}

func TestStatusAndPing(t *testing.T) {
	t.Parallel()
	l, a, b := pair(t)
	for _, target := range []string{"b", "B.edgevpn.internal", "10.1.0.2", b.IPv6().String(), b.ID()} {
		wantWords(t, a.CLI("ping", target), "pong from b: direct")
	}
	wantRefusal(t, a.Try("ping", "nobody"), "no member is called")
	wantWords(t, strings.Join(strings.Fields(a.CLI("status")), " "), "name a", "10.1.0.1", "ownership enforce", "b 10.1.0.2 direct")

	other := a.Host.WriteFile("other", a.Host.Run(l.Binary(), "-g"))
	wantRefusal(t, a.Try("status", "--token-file", other), "one is for another", "check the token")

	a.Kill()
	wantRefusal(t, a.Try("status"), "no daemon")
}

func TestWhatPeersWriteStaysText(t *testing.T) {
	t.Parallel()
	l, a, b := pair(t)
	l.Require("script")
	const hostile = "\x1b[2J\u009b31m\u202e\rforged"
	watch := a.Host.Spawn(l.Binary(), "ledger", "watch", "notes")
	watch.WaitLog("watching", lab.Patience)
	b.CLI("ledger", "put", "notes", "key", hostile)
	b.CLI("ledger", "put", "notes", "object", "{\"k\":\"\u009b\u202eforged\"}")
	b.Try("ledger", "put", "notes", hostile, "value") // the ledger may refuse such a key
	// --name refuses it, but a member can write its own record.
	record, _ := json.Marshal(map[string]string{"Name": hostile})
	b.CLI("ledger", "put", "nodes", b.ID(), string(record))
	a.WaitFor("the name", lab.Patience, func(s lab.Status) bool { return s.Peer(b.ID()).Name == hostile })
	watch.WaitLog("object", lab.Patience)

	shown := map[string]string{"ledger watch": watch.Log()}
	for _, command := range []string{"ledger list", "ledger list --json", "ledger get notes", "ledger why notes key", "status", "status --json"} {
		shown[command] = a.CLI(strings.Fields(command)...)
	}
	onTerminal := a.Host.Run("script", "--quiet", "--return", "--command", l.Binary()+" ledger get notes key", "/dev/null")
	shown["ledger get, on a terminal"] = strings.ReplaceAll(onTerminal, "\r\n", "\n")
	for command, out := range shown {
		if strings.ContainsAny(out, "\x1b\u009b\u202e\r") || !strings.Contains(out, "forged") {
			t.Errorf("%s should print the peer's text without its control characters: %q", command, out)
		}
	}
	if got := a.CLI("ledger", "get", "notes", "key"); got != hostile {
		t.Errorf("a program reads %q, want the value as it was stored", got)
	}
}
