package config

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/config/token"
)

func TestWhichOfSeveralTokensCounts(t *testing.T) {
	t.Chdir(t.TempDir())
	tokens := map[string]token.Network{}
	for _, name := range []string{"variable", "file", "yaml"} {
		tokens[name] = token.Generate(token.DefaultInterval)
		if err := os.WriteFile(name, []byte(tokens[name].YAML()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("EDGEVPNTOKEN", tokens["variable"].Base64())
	for line, want := range map[string]string{"": "variable", "--token-file file": "file", "--config yaml --token-file file": "yaml"} {
		got := describeSettings(TokenFlags(), line, func(c *cli.Context) (string, error) {
			network, err := ReadToken(c)
			return network.ID().String(), err
		})
		if got != tokens[want].ID().String() {
			t.Errorf("%q gives %s, which is not the %s's network", line, got, want)
		}
	}
}

func TestTimesAreRead(t *testing.T) {
	for line, want := range map[string]string{
		"":                                    "heartbeat 0s, lease 0s, search 0s, broadcast 0s, present false, timeout 0s, off false.",
		"--aliveness-healthcheck-interval 30": "heartbeat 30s,",
		"--ownership-ttl 45":                  "lease 45s,",
		"--discovery-interval 90":             "search 1m30s,",
		"--ledger-synchronization-interval 7": "broadcast 7s,",
		"--enable-healthchecks":               "present true,",
		"--timeout 3s":                        "timeout 3s,",
		"--compat-035=false":                  "off true.",
	} {
		got := describeVPN(t, strings.Fields(line), func(s edgevpn.Config) string {
			return fmt.Sprintf("heartbeat %v, lease %v, search %v, broadcast %v, present %t, timeout %v, off %t.", s.Compat035.Heartbeat,
				s.Ledger.Lease, s.Network.SearchInterval, s.Compat035.Broadcast, s.Compat035.Present, s.Tunnel.Timeout, s.Compat035.Off)
		})
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}
