package config

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"
)

// SystemStateDir is the default state directory of root.
const SystemStateDir = "/var/lib/edgevpn"

// StateFlags say where state is kept, and so which daemon a command talks to.
func StateFlags() []cli.Flag {
	return []cli.Flag{&cli.StringFlag{
		Name: "state-dir", Category: categoryNode, EnvVars: []string{"EDGEVPNSTATEDIR"}, TakesFile: true,
		Usage:       "keep the identity, ledger, known peers and control socket in `DIR`",
		DefaultText: SystemStateDir + " for root, else ~/.local/state/edgevpn",
	}}
}

// ReadStateDir reads StateFlags.
func ReadStateDir(c *cli.Context) (string, error) {
	if dir := c.String("state-dir"); dir != "" {
		return filepath.Abs(dir)
	}
	if os.Geteuid() == 0 {
		return SystemStateDir, nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "edgevpn"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("this user has no home to keep state in: name a directory with --state-dir")
	}
	return filepath.Join(home, ".local", "state", "edgevpn"), nil
}
