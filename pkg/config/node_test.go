package config

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// These settings take too long to show in a running node.
func TestTimesReachTheNodeAndTheTunnel(t *testing.T) {
	t.Setenv("EDGEVPNTOKEN", token.Generate(token.DefaultInterval).Base64())
	for line, want := range map[string]string{
		"":                                    "lease 0s, search 0s, broadcast 0s, present false, timeout 0s.",
		"--aliveness-healthcheck-interval 30": "lease 2m0s,",
		"--aliveness-healthcheck-interval 30 --ownership-ttl 45": "lease 45s,",
		"--discovery-interval 90":                                "search 1m30s,",
		"--ledger-synchronization-interval 7":                    "broadcast 7s,",
		"--enable-healthchecks":                                  "present true,",
		"--timeout 3s":                                           "timeout 3s.",
	} {
		got := describeSettings(WithLegacyFlags(NodeFlags()), line, func(c *cli.Context) (string, error) {
			settings, err := ReadNode(c)
			var n node.Config
			var tunnel vpn.Config
			apply(t, &n, settings.Options())
			apply(t, &tunnel, settings.Legacy.Tunnel)
			return fmt.Sprintf("lease %v, search %v, broadcast %v, present %t, timeout %v.",
				n.Lease, n.SearchInterval, n.Legacy.Broadcast, n.Legacy.Present, tunnel.Timeout), err
		})
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func apply[Config any, Option ~func(*Config) error](t *testing.T, c *Config, options []Option) {
	t.Helper()
	for _, option := range options {
		if err := option(c); err != nil {
			t.Fatal(err)
		}
	}
}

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
