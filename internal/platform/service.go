package platform

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// mainName is that of the service which is no instance.
const mainName = "edgevpn"

var errNoServiceManager = errors.New("this host does not run systemd: have its own service manager run `edgevpn --token-file FILE`")

// Installation is what an installed service runs with.
type Installation struct{ Token, Settings []byte }

// ServiceManager is the host's side of one Service.
type ServiceManager interface {
	// SetInstalled stores the token and settings, and has the service start at every boot. One that runs
	// goes on as it is. Nil removes a service that has stopped, and leaves its token, settings and state.
	SetInstalled(ctx context.Context, want *Installation) error
	// IsInstalled reports whether the service starts at every boot.
	IsInstalled(ctx context.Context) bool
	// SetRunning waits until the daemon is up with the stored settings, or until it
	// has stopped, along with what would restore its block. The block itself stays.
	SetRunning(ctx context.Context, running bool) error
	// Complaints returns a function that gives the error with which the daemon has ended since this call, or nil.
	Complaints(ctx context.Context) func() error
	// BlocksAtBoot reports whether the host restores the block before its network comes up.
	BlocksAtBoot() bool
}

// Service is the daemon of one network. OpenService and CurrentService return one.
type Service struct {
	ServiceManager
	// Name is what the service manager knows it by.
	Name                         string
	TokenFile, EnvFile, StateDir string
	// Interface is the interface's name, unless the settings give another.
	Interface string

	instance string   // empty for the main service
	logs     []string // the files in StateDir that are no network's
}

// interfaceOf returns the default name of a service's interface.
func interfaceOf(instance string) string {
	if instance == "" {
		return "edgevpn0"
	}
	return "evpn-" + instance
}

func checkInstance(instance string) error {
	// The interface is named "evpn-" and the instance, in 15 bytes at most.
	if !regexp.MustCompile(`^[a-z0-9]{0,10}$`).MatchString(instance) || instance == mainName {
		return fmt.Errorf("%.24q cannot name an instance: give up to 10 lower-case letters and digits, other than %q", instance, mainName)
	}
	return nil
}

// StateDirOf returns the state directory of a further network's service, or for "" the main one's.
func StateDirOf(instance string) (string, error) {
	return string(folderOf(SystemStateDir, instance)), checkInstance(instance)
}

// InstanceOf is the reverse of StateDirOf.
func InstanceOf(stateDir string) (instance string, isService bool) {
	instance = strings.TrimPrefix(strings.TrimPrefix(stateDir, SystemStateDir), "-")
	if dir, err := StateDirOf(instance); err != nil || dir != stateDir {
		return "", false
	}
	return instance, true
}

// complaintIn returns the error with which the daemon has given up in a part of its log, or nil.
func complaintIn(log string) error {
	for line := range strings.Lines(log) {
		if complaint, fatal := strings.CutPrefix(line, fatalPrefix); fatal {
			return errors.New(strings.TrimSpace(complaint))
		}
	}
	return nil
}

// IsTunnel reports whether an interface has a name that one of our daemons takes by default.
func IsTunnel(name string) bool {
	return slices.ContainsFunc(tunnelNameStarts(), func(start string) bool { return strings.HasPrefix(name, start) })
}

func tunnelNameStarts() []string { return []string{mainName, "evpn-"} }

// Command returns what root types to run a subcommand for this service.
func (s Service) Command(name string) string {
	if s.instance != "" {
		name += " --instance " + s.instance
	}
	return This.AsRoot("edgevpn " + name)
}

// Purge deletes the token, the settings and the state of the token's network,
// which is "" if there is none. Other networks may share the state directory.
func (s Service) Purge(network string) error {
	if network != "" {
		if err := os.RemoveAll(filepath.Join(s.StateDir, network)); err != nil {
			return err
		}
	}
	var err error
	for _, file := range append([]string{s.TokenFile, s.EnvFile}, s.logs...) {
		err = errors.Join(err, os.RemoveAll(file))
	}
	_ = os.Remove(s.StateDir) // if it is empty now
	return err
}
