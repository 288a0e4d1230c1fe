// Package systemd installs the daemon as a service, and keeps systemd told of its state.
package systemd

import (
	"bytes"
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
	// packagedUnitDir is where both kinds of package put the units, since /lib leads to /usr/lib.
	packagedUnitDir = "/lib/systemd/system"
	mainName        = "edgevpn"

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

// Current returns the service that this process is the daemon of, if it is one's.
// It goes by the token's credential, which the units of every release have.
func Current() (s Service, found bool) {
	unit := regexp.MustCompile(`/edgevpn(?:@([^/]+))?\.service$`).FindStringSubmatch(os.Getenv("CREDENTIALS_DIRECTORY"))
	if unit == nil {
		return s, false
	}
	return Service{unit[1]}, true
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

// Interface returns the interface's name, unless the settings give another.
func (s Service) Interface() string { return s.either("edgevpn0", "evpn-%i") }

// Command returns what root types to run a subcommand for this service.
func (s Service) Command(name string) string {
	return "sudo edgevpn " + name + s.either("", " --instance %i")
}

// blockUnit restores the service's block at boot, before the network comes up.
func (s Service) blockUnit() string {
	return s.either("edgevpn-block.service", "edgevpn-block@%i.service")
}

func (s Service) blockUnitFile() string {
	return s.either("edgevpn-block.service", "edgevpn-block@.service")
}

func (s Service) unitFiles() []string {
	return []string{s.blockUnitFile(), s.either("edgevpn.service", "edgevpn@.service")}
}

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// BlocksAtBoot is false where only the binary was replaced, under the unit of an earlier release.
func (s Service) BlocksAtBoot() bool {
	return exists(unitDir, s.blockUnitFile()) || exists(packagedUnitDir, s.blockUnitFile())
}

// Install stores the token and settings, and has the service start at every boot. One that runs goes on as it is.
func (s Service) Install(ctx context.Context, token, settings []byte) error {
	if err := errors.Join(os.MkdirAll(configDir, 0o700), os.MkdirAll(s.StateDir(), 0o700)); err != nil {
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
	for _, name := range s.unitFiles() {
		if err := writeUnit(name); err != nil {
			return err
		}
	}
	return systemctl(ctx, "enable", s.Unit()) // which also reloads the units
}

// writeUnit does nothing where the unit in force is a package's, and this release's.
func writeUnit(name string) error {
	unit, err := deploy.Units.ReadFile("systemd/" + name)
	if err != nil {
		return err
	}
	if packaged, _ := os.ReadFile(filepath.Join(packagedUnitDir, name)); bytes.Equal(packaged, unit) && !exists(unitDir, name) {
		return nil
	}
	return maybe.WriteFile(filepath.Join(unitDir, name), unit, 0o644)
}

// Start starts the service, and waits until it is up.
func (s Service) Start(ctx context.Context) error {
	if err := systemctl(ctx, "restart", s.Unit()); err != nil {
		return fmt.Errorf("the service is installed but did not start: `journalctl -u %s` says why; its settings are in %s", s.Unit(), s.EnvFile())
	}
	return nil
}

// Stop stops the daemon, and what would restore its block. The block itself stays.
func (s Service) Stop(ctx context.Context) error {
	for _, unit := range []string{s.Unit(), s.blockUnit()} {
		if systemctl(ctx, "cat", unit) != nil {
			continue // there is no such unit
		}
		if err := systemctl(ctx, "stop", unit); err != nil {
			return err
		}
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

// Uninstall removes a service that has stopped. The token, settings and state stay.
func (s Service) Uninstall(ctx context.Context) error {
	if systemctl(ctx, "cat", s.Unit()) != nil {
		return nil // there is no such unit
	}
	if err := systemctl(ctx, "disable", s.Unit()); err != nil {
		return err
	}
	// A package's upgrade ties an earlier release's unit to the block's in this way.
	wants := filepath.Join(unitDir, s.Unit()+".wants")
	_, _ = os.Remove(filepath.Join(wants, s.blockUnit())), os.Remove(wants)
	if others, _ := filepath.Glob(unitDir + "/*.wants/edgevpn@*.service"); s.instance != "" && len(others) > 0 {
		return nil // they need the templates
	}
	for _, name := range s.unitFiles() {
		if err := os.Remove(filepath.Join(unitDir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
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
