package edgevpn

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mudler/edgevpn/internal/platform"
)

// DefaultStateDir returns [SystemStateDir] for root, and else a directory in the user's home.
func DefaultStateDir() (string, error) { return defaultStateDir(platform.This, platform.IsRoot()) }

func defaultStateDir(system platform.System, root bool) (string, error) {
	home, err := stateInHome()
	local := os.Getenv("LOCALAPPDATA")
	switch {
	case root && system == platform.Windows:
		return unlessOnlyFormer(SystemStateDir, home), nil
	case root:
		return unlessOnlyFormer(SystemStateDir, "/var/lib/edgevpn"), nil
	case system == platform.Windows && filepath.IsAbs(local):
		return unlessOnlyFormer(filepath.Join(local, "EdgeVPN"), home), nil
	}
	return home, err // also on macOS, where a path in ~/Library/Application Support would be too long for the control socket
}

func stateInHome() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "edgevpn"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("this user has no home to keep state in: name a directory with --state-dir")
	}
	return filepath.Join(home, ".local", "state", "edgevpn"), nil
}

// unlessOnlyFormer keeps the identity of a node that an earlier release has stored in Linux's places.
func unlessOnlyFormer(usual, former string) string {
	if _, err := os.Stat(usual); errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(former); err == nil {
			return former
		}
	}
	return usual
}
