package platform

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	// serviceTimeout is how long a service may take to start or to stop.
	serviceTimeout = 90 * time.Second
	servicePoll    = 100 * time.Millisecond
	// fatalPrefix begins the line with which the command gives up.
	fatalPrefix = "edgevpn: "
)

// serviceCalls is all that a ServiceManager needs of launchd or of Windows' service control manager.
// Each call passes if there is nothing to do.
type serviceCalls interface {
	// register has the command run at every boot, and again whenever it fails.
	register(ctx context.Context, command []string, log string) error
	unregister(ctx context.Context) error
	registered() bool
	start(ctx context.Context) error
	// stop does not wait for the end.
	stop(ctx context.Context) error
	stopped(ctx context.Context) bool
}

// serviceFolder is the state directory of a service on macOS or Windows. It also holds the token, the settings and the log.
type serviceFolder string

func folderOf(mainDir, instance string) serviceFolder {
	return serviceFolder(strings.TrimSuffix(mainDir+"-"+instance, "-"))
}

func (f serviceFolder) file(kind string) string { return filepath.Join(string(f), mainName+"."+kind) }

// folderService is the ServiceManager of macOS and Windows.
type folderService struct {
	calls  serviceCalls
	folder serviceFolder
	// program is the service's copy of this program, in a place that only root can write.
	program string
	// libraries are the files that go along, if they lie beside this program.
	libraries []string
}

func (s folderService) service(name, instance string) Service {
	return Service{
		ServiceManager: s, Name: name, instance: instance, Interface: interfaceOf(instance),
		StateDir: string(s.folder), TokenFile: s.folder.file("token"), EnvFile: s.folder.file("env"),
		logs: []string{s.folder.file("log"), s.folder.file("log.1"), s.folder.file("ready")},
	}
}

func (folderService) BlocksAtBoot() bool { return false }

func (s folderService) IsInstalled(context.Context) bool { return s.calls.registered() }

func (s folderService) SetInstalled(ctx context.Context, want *Installation) error {
	if want == nil {
		return s.calls.unregister(ctx)
	}
	dir, token, env := string(s.folder), s.folder.file("token"), s.folder.file("env")
	if err := MakePrivateDir(dir); err != nil {
		return err
	}
	if err := errors.Join(replaceFile(token, want.Token, 0o600), replaceFile(env, want.Settings, 0o600), s.copyProgram()); err != nil {
		return err
	}
	return s.calls.register(ctx, []string{s.program, "--token-file", token, "--env-file", env, "--state-dir", dir}, s.folder.file("log"))
}

func (s folderService) copyProgram() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	copyFile := func(from, to string) error {
		content, err := os.ReadFile(from)
		if err != nil {
			return err
		}
		return replaceFile(to, content, 0o755)
	}
	if err := makePublicDir(filepath.Dir(s.program)); err != nil {
		return err
	}
	for _, name := range s.libraries { // if the daemon needs one that is missing, it says so
		if err := copyFile(filepath.Join(filepath.Dir(self), name), filepath.Join(filepath.Dir(s.program), name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return copyFile(self, s.program)
}

func (s folderService) SetRunning(ctx context.Context, running bool) error {
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	for !s.calls.stopped(ctx) {
		// One that is starting or stopping may refuse, so it is asked until it has stopped.
		if err := s.calls.stop(ctx); !wake.Sleep(ctx, servicePoll) {
			return errors.Join(errors.New("the service does not stop"), err)
		}
	}
	_ = os.Remove(s.folder.file("ready")) // a daemon that was killed leaves it
	if !running {
		return nil
	}
	complaint := s.Complaints(ctx)
	if err := s.calls.start(ctx); err != nil {
		return fmt.Errorf("the service is installed but did not start: %w", err)
	}
	if err := s.awaitReady(ctx, complaint); err != nil {
		return fmt.Errorf("the service is installed but did not start (%w): its log is %s, and its settings are in %s", err, s.folder.file("log"), s.folder.file("env"))
	}
	return nil
}

// awaitReady returns the daemon's own complaint, if it adds one to the log.
func (s folderService) awaitReady(ctx context.Context, complaint func() error) error {
	for wake.Sleep(ctx, servicePoll) {
		if _, err := os.Stat(s.folder.file("ready")); err == nil {
			return nil
		}
		if err := complaint(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s folderService) Complaints(context.Context) func() error {
	before, _ := os.ReadFile(s.folder.file("log"))
	return func() error {
		log, _ := os.ReadFile(s.folder.file("log"))
		return complaintIn(strings.TrimPrefix(string(log), string(before)))
	}
}
