//go:build unix

package platform

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
)

// fakeLaunchd returns a service whose job, once it is loaded, runs main in this process.
func fakeLaunchd(t *testing.T, main func(context.Context, serviceFolder) int) (Service, launchdJob) {
	root := filepath.Join(t.TempDir(), "R&D <Support>")
	must(t, os.Mkdir(root, 0o700))
	folder := folderOf(filepath.Join(root, "EdgeVPN"), "work")
	var stop func()
	job := launchdJob{label: labelOf("work"), dir: root, launchctl: func(_ context.Context, args ...string) error {
		switch loaded := stop != nil; {
		case args[0] == "bootstrap" && !loaded:
			stop = wake.Go(context.Background(), func(ctx context.Context) {
				folder.run(ctx, func(ctx context.Context) int { return main(ctx, folder) })
			})
		case args[0] == "bootout" && loaded:
			stop()
			stop = nil
		case args[0] != "enable" && (args[0] != "print" || !loaded):
			return errors.New("launchctl refuses " + args[0])
		}
		return nil
	}}
	service := folderService{calls: job, folder: folder, program: filepath.Join(root, "tools", "edgevpn"), libraries: []string{"absent.dll"}}.service(job.label, "work")
	must(t, service.SetInstalled(t.Context(), &Installation{Token: []byte("secret\n"), Settings: []byte("A=1\n")}))
	return service, job
}

func TestAServiceKeepsItsSecretsInAPrivateFolder(t *testing.T) {
	service, job := fakeLaunchd(t, nil)
	for _, path := range []string{service.StateDir, service.TokenFile, service.EnvFile} {
		must(t, CheckPrivate(path))
	}
	if CheckPrivate(job.plist()) == nil {
		t.Error("a file that all may read passes for private")
	}

	text, err := exec.CommandContext(t.Context(), "python3", "-c", "import json, plistlib, sys; json.dump(plistlib.load(open(sys.argv[1], 'rb')), sys.stdout)", job.plist()).Output()
	must(t, err)
	var plist struct {
		Label, StandardErrorPath string
		ProgramArguments         []string
		EnvironmentVariables     map[string]string
		Umask                    int
	}
	must(t, json.Unmarshal(text, &plist))
	if plist.Label != "io.github.mudler.edgevpn.work" || plist.EnvironmentVariables[launchdVariable] != plist.Label || plist.Umask != 0o077 ||
		filepath.Dir(plist.StandardErrorPath) != service.StateDir ||
		!slices.Equal(plist.ProgramArguments[1:], []string{"--token-file", service.TokenFile, "--env-file", service.EnvFile, "--state-dir", service.StateDir}) {
		t.Errorf("Python reads the job as %s", text)
	}
	_, err = exec.LookPath(plist.ProgramArguments[0])
	must(t, err)

	must(t, os.WriteFile(plist.StandardErrorPath, nil, 0o600))
	must(t, errors.Join(service.SetInstalled(t.Context(), nil), service.SetInstalled(t.Context(), nil), service.Purge("")))
	if left, _ := os.ReadDir(job.dir); len(left) != 1 { // the program
		t.Errorf("after a purge there are %v", left)
	}
}

func TestStartingAServiceWaitsForTheDaemonOrItsComplaint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var starts atomic.Int32
		service, _ := fakeLaunchd(t, func(ctx context.Context, folder serviceFolder) int {
			time.Sleep(5 * time.Second)
			if starts.Add(1) == 1 {
				must(t, os.WriteFile(folder.file("log"), []byte("edgevpn: the port is taken\n"), 0o600))
				return 1
			}
			superviseRun(ctx, zap.NewNop(), func(context.Context) error { return nil })
			return 0
		})
		if err := service.SetRunning(t.Context(), true); err == nil || !strings.Contains(err.Error(), "(the port is taken)") {
			t.Errorf("a start that fails gives %v", err)
		}
		for want := int32(2); want <= 3; want++ {
			if must(t, service.SetRunning(t.Context(), true)); starts.Load() != want {
				t.Errorf("there have been %d starts, want %d", starts.Load(), want)
			}
		}
		must(t, errors.Join(service.SetRunning(t.Context(), false), service.SetRunning(t.Context(), false)))
	})
}

func TestAServiceBoundsItsLogAndFailsWhenItStaysUnhealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder, checks := serviceFolder(t.TempDir()), 0
		status := folder.run(t.Context(), func(ctx context.Context) int {
			must(t, os.WriteFile(folder.file("log"), make([]byte, maxLog+1), 0o600))
			superviseRun(ctx, zap.NewNop(), func(context.Context) error {
				if checks++; checks == maxFailedChecks {
					return nil
				}
				return errors.New("broken")
			})
			return 0
		})
		if status != 1 || checks != 2*maxFailedChecks {
			t.Errorf("it ended with %d after %d checks", status, checks)
		}
		now, _ := os.ReadFile(folder.file("log"))
		if before, _ := os.ReadFile(folder.file("log.1")); len(now) != 0 || len(before) != maxLog+1 {
			t.Errorf("the logs hold %d and %d bytes", len(now), len(before))
		}
	})
}
