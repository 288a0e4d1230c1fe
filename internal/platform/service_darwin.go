package platform

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// SystemStateDir is the state directory of the main service.
const SystemStateDir = "/Library/Application Support/EdgeVPN"

// serviceProgram is not in /usr/local, which Homebrew gives to a user.
const serviceProgram = "/Library/PrivilegedHelperTools/" + launchdLabel

func hostService(instance string) (Service, error) {
	job := launchdJob{label: labelOf(instance), dir: "/Library/LaunchDaemons", launchctl: launchctl}
	return folderService{calls: job, folder: folderOf(SystemStateDir, instance), program: serviceProgram}.service(job.label, instance), nil
}

func launchctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "/bin/launchctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("launchctl %s failed (%w): %s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}

// RunMain returns the exit status of main, which it runs as a service if launchd has started one of ours.
func RunMain(ctx context.Context, main func(context.Context) int) int {
	instance, isService := strings.CutPrefix(os.Getenv(launchdVariable), launchdLabel)
	if !isService {
		return main(ctx)
	}
	return folderOf(SystemStateDir, strings.TrimPrefix(instance, ".")).run(ctx, main)
}
