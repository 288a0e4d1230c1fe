package config

import (
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
)

// StateFlags say where state is kept, and so which daemon a command talks to.
func StateFlags() []cli.Flag {
	return []cli.Flag{&cli.StringFlag{
		Name: "state-dir", Category: categoryNode, EnvVars: []string{"EDGEVPNSTATEDIR"}, TakesFile: true,
		Usage:       "keep the identity, ledger, known peers and control socket in `DIR`",
		DefaultText: edgevpn.SystemStateDir + " for root, else ~/.local/state/edgevpn",
	}}
}

// ReadStateDir reads StateFlags.
func ReadStateDir(c *cli.Context) (string, error) {
	if dir := c.String("state-dir"); dir != "" {
		return filepath.Abs(dir)
	}
	return edgevpn.DefaultStateDir()
}
