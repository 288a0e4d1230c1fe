package cli

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/internal/unixsock"
	"github.com/mudler/edgevpn/pkg/config/token"
)

// withOwnNode runs work while `edgevpn api`, with those flags, has a node of its own on loopback.
func withOwnNode(t *testing.T, flags []string, work func(d *daemon)) {
	t.Setenv("EDGEVPNSTATEDIR", t.TempDir())
	t.Setenv("EDGEVPNTOKEN", token.Generate(token.DefaultInterval).Base64())
	app := newApp(io.Discard, io.Discard)
	app.Command("api").Action = func(c *cli.Context) error {
		return withDaemon(c, func(_ context.Context, d *daemon) error {
			work(d)
			return nil
		})
	}
	quiet := strings.Fields("api --dht=false --mdns=false --natmap=false --listen-maddrs /ip4/127.0.0.1/tcp/0")
	if err := runApp(t.Context(), app, slices.Concat(quiet, flags)); err != nil {
		t.Fatal(err)
	}
}

func TestACommandsOwnNodeServesProfilesOnlyWithDebug(t *testing.T) {
	for flag, want := range map[string]int{"--debug": http.StatusOK, "--debug=false": http.StatusNotFound} {
		withOwnNode(t, []string{flag}, func(d *daemon) {
			control := http.Client{Transport: &http.Transport{
				DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return unixsock.Dial(ctx, d.socket) },
			}}
			response, err := control.Get("http://localhost/debug/pprof/")
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if response.StatusCode != want {
				t.Errorf("with %s the profiles answer %s", flag, response.Status)
			}
		})
	}
}

// zoneStep is a zone command, and a part of its output or of its error.
type zoneStep struct{ typed, prints, fails string }

func runZoneSteps(t *testing.T, steps []zoneStep) {
	withOwnNode(t, nil, func(*daemon) {
		for _, step := range steps {
			var out strings.Builder
			err := run(t.Context(), strings.Fields("zone "+step.typed), &out, io.Discard)
			if (err != nil) != (step.fails != "") || err != nil && !strings.Contains(err.Error(), step.fails) ||
				!strings.Contains(strings.Join(strings.Fields(out.String()), " "), step.prints) {
				t.Errorf("%+v: got %q and %v", step, out.String(), err)
			}
		}
	})
}

func TestAZoneFromCreationToDeletion(t *testing.T) {
	runZoneSteps(t, []zoneStep{
		{typed: "create corp.example", prints: "created corp.example"},
		{typed: "record add corp.example www A 192.0.2.1 192.0.2.2", prints: "192.0.2.2"},
		{typed: "record delete corp.example www A 192.0.2.1"},
		{typed: "record list corp.example www", prints: "www.corp.example. 300 A 192.0.2.2"},
		{typed: "key add corp.example acme", prints: "hmac-sha256"},
		{typed: "key remove corp.example acme"},
		{typed: "key remove corp.example acme", fails: "no key named acme"},
		{typed: "sign corp.example", prints: " IN DS "},
		{typed: "list", prints: " signed"},
		{typed: "unsign corp.example"},
		{typed: "record list corp.example @ DNSKEY --json", prints: "[]"},
		{typed: "delete corp.example"},
		{typed: "list --json", prints: "[]"},
		{typed: "record list corp.example", fails: "there is no zone"},
	})
}

func TestTheZoneCommandsHeedTheirFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"zone": "@ 60 SOA ns mail 9 1 1 1 1\n@ 60 NS ns\n",
		"key":  `key "old" { algorithm hmac-sha384; secret "c2l4dGVlbiBieXRlIGtleQ=="; };`,
	} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	runZoneSteps(t, []zoneStep{
		{typed: "create corp.example --ns ns.other.example."},
		{typed: "record list corp.example @ NS", prints: "NS ns.other.example."},
		{typed: "record add corp.example www A 192.0.2.1 --ttl 2h", prints: "7200 A 192.0.2.1"},
		{typed: "key add corp.example acme --only update --algorithm hmac-sha512", prints: "algorithm hmac-sha512;"},
		{typed: "show corp.example --json", prints: `"update": true, "transfer": false`},
		{typed: "key add corp.example old --secret-file key"},
		{typed: "show corp.example", prints: "old hmac-sha384, update, transfer"},
		{typed: "import corp.example zone"},
		{typed: "record list corp.example www", prints: "192.0.2.1"},
		{typed: "import corp.example zone --replace"},
		{typed: "record list corp.example www --json", prints: "[]"},
	})
}
