package config

import (
	"fmt"
	"path/filepath"
	"slices"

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

// ReadStateDir reads StateFlags, and --instance if the command has that.
func ReadStateDir(c *cli.Context) (string, error) {
	given := c.String("state-dir")
	if instance := c.String("instance"); instance != "" {
		dir, err := platform.StateDirOf(instance)
		if err == nil && filepath.Clean(given) != dir && slices.Contains(Typed(c), "state-dir") {
			err = fmt.Errorf("the instance %s keeps its state in %s: leave --state-dir out", instance, dir)
		}
		return dir, err
	}
	if given != "" {
		return filepath.Abs(given)
	}
	return edgevpn.DefaultStateDir()
}
