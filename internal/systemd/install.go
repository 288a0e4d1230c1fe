// Package systemd installs the daemon as a service, and keeps systemd told of its state.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/coreos/go-systemd/v22/util"
	"github.com/google/renameio/v2/maybe"

	"github.com/mudler/edgevpn/deploy"
)

const (
	configDir = "/etc/edgevpn"
	unitDir   = "/etc/systemd/system"
	mainName  = "edgevpn"

	// The units run the first of these two that exists.
	localBinary    = "/usr/local/bin/edgevpn"
	packagedBinary = "/usr/bin/edgevpn"
)

// Service is the daemon of one network.
type Service struct {
	instance string // empty for the main unit
}

// NewService returns an instance of the template, or for "" the main unit.
func NewService(instance string) (Service, error) {
	// The interface is named "evpn-" and the instance, in 15 bytes at most.
	if !regexp.MustCompile(`^[a-z0-9]{0,10}$`).MatchString(instance) || instance == mainName {
		return Service{}, fmt.Errorf("%.24q cannot name an instance: give up to 10 lower-case letters and digits, other than %q", instance, mainName)
	}
	if !util.IsRunningSystemd() {
		return Service{}, errors.New("this host does not run systemd: have its own service manager run `edgevpn --token-file FILE`")
	}
	if os.Geteuid() != 0 {
		return Service{}, errors.New("only root can change services: use sudo")
	}
	return Service{instance}, nil
}

// either returns main for the main unit, and for an instance the pattern with its name.
func (s Service) either(main, pattern string) string {
	if s.instance == "" {
		return main
	}
	return strings.Replace(pattern, "%i", s.instance, 1)
}

// Unit returns the name that systemctl knows the service by.
func (s Service) Unit() string { return s.either("edgevpn.service", "edgevpn@%i.service") }

// TokenFile returns where the service's token is kept.
func (s Service) TokenFile() string {
	return filepath.Join(configDir, s.either(mainName, "%i")+".token")
}

// EnvFile returns where the service's settings are kept.
func (s Service) EnvFile() string { return filepath.Join(configDir, s.either(mainName, "%i")+".env") }

// StateDir returns the service's state directory.
func (s Service) StateDir() string { return s.either("/var/lib/edgevpn", "/var/lib/edgevpn-%i") }

func (s Service) unitFile() string { return s.either("edgevpn.service", "edgevpn@.service") }

// Install stores the token and settings, and starts the service now and at every boot.
func (s Service) Install(ctx context.Context, token, settings []byte) error {
	if err := os.MkdirAll(configDir, 0o700); err != nil {
		return err
	}
	if err := errors.Join(maybe.WriteFile(s.TokenFile(), token, 0o600), maybe.WriteFile(s.EnvFile(), settings, 0o600)); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if self != localBinary && self != packagedBinary {
		if err := copyBinary(self); err != nil {
			return err
		}
	}
	if _, err := os.Stat(filepath.Join("/lib/systemd/system", s.unitFile())); err != nil { // no package brought it
		unit, err := deploy.Units.ReadFile("systemd/" + s.unitFile())
		if err != nil {
			return err
		}
		if err := maybe.WriteFile(filepath.Join(unitDir, s.unitFile()), unit, 0o644); err != nil {
			return err
		}
	}
	if err := systemctl(ctx, "enable", s.Unit()); err != nil { // which also reloads the units
		return err
	}
	if err := systemctl(ctx, "restart", s.Unit()); err != nil {
		return fmt.Errorf("the service is installed but did not start: `journalctl -u %s` says why; its settings are in %s", s.Unit(), s.EnvFile())
	}
	return nil
}

func copyBinary(self string) error {
	program, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(localBinary), 0o755); err != nil {
		return err
	}
	return maybe.WriteFile(localBinary, program, 0o755)
}

// Uninstall stops the service and removes it. The token, settings and state stay.
func (s Service) Uninstall(ctx context.Context) error {
	if systemctl(ctx, "cat", s.Unit()) != nil {
		return nil // there is no such unit
	}
	if err := systemctl(ctx, "disable", "--now", s.Unit()); err != nil {
		return err
	}
	if others, _ := filepath.Glob(unitDir + "/*.wants/edgevpn@*.service"); s.instance != "" && len(others) > 0 {
		return nil // they need the template
	}
	if err := os.Remove(filepath.Join(unitDir, s.unitFile())); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return systemctl(ctx, "daemon-reload")
}

// Purge deletes the token, the settings and the state of the token's network,
// which is "" if there is none. Other networks may share the state directory.
func (s Service) Purge(network string) error {
	if network != "" {
		if err := os.RemoveAll(filepath.Join(s.StateDir(), network)); err != nil {
			return err
		}
	}
	_ = os.Remove(s.StateDir()) // if it is empty now
	return errors.Join(os.RemoveAll(s.TokenFile()), os.RemoveAll(s.EnvFile()))
}

func systemctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s failed (%w): %s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}
