package platform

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
	"time"

	"github.com/coreos/go-systemd/v22/util"
	"github.com/google/renameio/v2"

	"github.com/mudler/edgevpn/deploy"
)

// SystemStateDir is the state directory of the main service.
const SystemStateDir = "/var/lib/edgevpn"

const (
	configDir = "/etc/edgevpn"
	unitDir   = "/etc/systemd/system"
	// packagedUnitDir is where both kinds of package put the units, since /lib leads to /usr/lib.
	packagedUnitDir = "/lib/systemd/system"

	// The units run the first of these two that exists.
	localBinary    = "/usr/local/bin/edgevpn"
	packagedBinary = "/usr/bin/edgevpn"
)

// systemdUnit is an instance of the template, or the main unit.
type systemdUnit struct {
	instance string // empty for the main unit
}

// OpenService returns the service of a further network, or for "" the main one, for root to change.
func OpenService(instance string) (Service, error) {
	if err := checkInstance(instance); err != nil {
		return Service{}, err
	}
	if !util.IsRunningSystemd() {
		return Service{}, errNoServiceManager
	}
	if !IsRoot() {
		return Service{}, errors.New("only root can change services: use sudo")
	}
	return systemdUnit{instance}.service(), nil
}

// CurrentService returns the service that this process is the daemon of, if it is one's.
// It goes by the token's credential, which the units of every release have.
func CurrentService() (s Service, found bool) {
	unit := regexp.MustCompile(`/edgevpn(?:@([^/]+))?\.service$`).FindStringSubmatch(os.Getenv("CREDENTIALS_DIRECTORY"))
	if unit == nil {
		return s, false
	}
	return systemdUnit{unit[1]}.service(), true
}

// either returns main for the main unit, and for an instance the pattern with its name.
func (s systemdUnit) either(main, pattern string) string {
	if s.instance == "" {
		return main
	}
	return strings.Replace(pattern, "%i", s.instance, 1)
}

func (s systemdUnit) name() string { return s.either("edgevpn.service", "edgevpn@%i.service") }

func (s systemdUnit) service() Service {
	files := filepath.Join(configDir, s.either(mainName, "%i"))
	return Service{
		ServiceManager: s, Name: s.name(), instance: s.instance, TokenFile: files + ".token", EnvFile: files + ".env",
		StateDir: s.either(SystemStateDir, SystemStateDir+"-%i"), Interface: interfaceOf(s.instance),
	}
}

// blockUnit restores the service's block at boot, before the network comes up.
func (s systemdUnit) blockUnit() string {
	return s.either("edgevpn-block.service", "edgevpn-block@%i.service")
}

func (s systemdUnit) blockUnitFile() string {
	return s.either("edgevpn-block.service", "edgevpn-block@.service")
}

func (s systemdUnit) unitFiles() []string {
	return []string{s.blockUnitFile(), s.either("edgevpn.service", "edgevpn@.service")}
}

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

// BlocksAtBoot is false where only the binary was replaced, under the unit of an earlier release.
func (s systemdUnit) BlocksAtBoot() bool {
	return exists(unitDir, s.blockUnitFile()) || exists(packagedUnitDir, s.blockUnitFile())
}

func (s systemdUnit) IsInstalled(ctx context.Context) bool {
	return systemctl(ctx, "is-enabled", s.name()) == nil
}

func (s systemdUnit) SetInstalled(ctx context.Context, want *Installation) error {
	if want == nil {
		return s.uninstall(ctx)
	}
	service := s.service()
	if err := errors.Join(os.MkdirAll(configDir, 0o700), os.MkdirAll(service.StateDir, 0o700)); err != nil {
		return err
	}
	if err := errors.Join(writeWithMode(service.TokenFile, want.Token, 0o600), writeWithMode(service.EnvFile, want.Settings, 0o600)); err != nil {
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
	return systemctl(ctx, "enable", s.name()) // which also reloads the units
}

// writeWithMode replaces a file in one step. Neither the umask nor the mode that the file had counts.
func writeWithMode(path string, content []byte, mode fs.FileMode) error {
	f, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	if _, err := f.Write(content); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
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
	return writeWithMode(filepath.Join(unitDir, name), unit, 0o644)
}

func (s systemdUnit) SetRunning(ctx context.Context, running bool) error {
	if running {
		if err := systemctl(ctx, "restart", s.name()); err != nil {
			return fmt.Errorf("the service is installed but did not start: `journalctl -u %s` says why; its settings are in %s", s.name(), s.service().EnvFile)
		}
		return nil
	}
	for _, unit := range []string{s.name(), s.blockUnit()} {
		if systemctl(ctx, "cat", unit) != nil {
			continue // there is no such unit
		}
		if err := systemctl(ctx, "stop", unit); err != nil {
			return err
		}
	}
	return nil
}

func (s systemdUnit) Complaints(ctx context.Context) func() error {
	now := time.Now()
	since := fmt.Sprintf("--since=@%d.%06d", now.Unix(), now.Nanosecond()/1000)
	return func() error {
		// Without a journal there is no complaint to give.
		_ = exec.CommandContext(ctx, "journalctl", "--sync").Run()
		log, _ := exec.CommandContext(ctx, "journalctl", "--quiet", "--output=cat", "--unit="+s.name(), since).Output()
		return complaintIn(string(log))
	}
}

func copyBinary(self string) error {
	program, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(localBinary), 0o755); err != nil {
		return err
	}
	return writeWithMode(localBinary, program, 0o755)
}

func (s systemdUnit) uninstall(ctx context.Context) error {
	if systemctl(ctx, "cat", s.name()) != nil {
		return nil // there is no such unit
	}
	if err := systemctl(ctx, "disable", s.name()); err != nil {
		return err
	}
	// A package's upgrade ties an earlier release's unit to the block's in this way.
	wants := filepath.Join(unitDir, s.name()+".wants")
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

func systemctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s failed (%w): %s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}
