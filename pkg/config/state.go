package config

import (
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/internal/platform"
)

// StateFlags say where state is kept, and so which daemon a command talks to.
func StateFlags() []cli.Flag {
	others := " for root, else ~/.local/state/edgevpn"
	if platform.This == platform.Windows {
		others = ` for an administrator, else %LOCALAPPDATA%\EdgeVPN`
	}
	return []cli.Flag{&cli.StringFlag{
		Name: "state-dir", Category: categoryNode, EnvVars: []string{"EDGEVPNSTATEDIR"}, TakesFile: true,
		Usage:       "keep the identity, ledger, known peers and control socket in `DIR`",
		DefaultText: edgevpn.SystemStateDir + others,
	}}
}

// ReadStateDir reads StateFlags.
func ReadStateDir(c *cli.Context) (string, error) {
	if dir := c.String("state-dir"); dir != "" {
		return filepath.Abs(dir)
	}
	return edgevpn.DefaultStateDir()
}
