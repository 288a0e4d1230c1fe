package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config/token"
)

func TestAPastedConfigStaysInTheNetworkThatItHasRunIn(t *testing.T) {
	t.Chdir(t.TempDir())
	meant := token.Generate(token.DefaultInterval)
	verbatim := meant
	verbatim.RoomName = "“" + meant.RoomName + "”"
	if err := os.WriteFile("pasted", []byte(strings.Replace(meant.YAML(), meant.RoomName, verbatim.RoomName, 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	for dir, network := range map[string]token.Network{"upgraded": verbatim, "other": meant} {
		if err := os.MkdirAll(filepath.Join(dir, network.ID().String()), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for line, want := range map[string]string{
		"--state-dir upgraded": verbatim.ID().String(), "--state-dir new --token-verbatim": verbatim.ID().String(),
		"--state-dir new": "line 10 of its YAML has U+201C", "--state-dir other": "--token-verbatim",
	} {
		got := describeSettings(append(TokenFlags(), StateFlags()...), "--config pasted "+line, func(c *cli.Context) (string, error) {
			network, err := ReadToken(c)
			return network.ID().String(), err
		})
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
