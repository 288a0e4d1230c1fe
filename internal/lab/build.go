package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	product     = "edgevpn"
	raceProduct = "edgevpn-race"

	// raceLogName starts the name of each report that the race detector
	// leaves in a host's directory.
	raceLogName = "race"

	// envPGO is "auto" for a binary that is compiled with the profile, as users get it. That takes minutes.
	envPGO = "LAB_PGO"
)

// Binary returns the path of the edgevpn that this lab's daemons run: one with
// the race detector if the test has it, unless the lab is Large.
func (l *Lab) Binary() string {
	l.t.Helper()
	if raceEnabled() && !l.large {
		return l.program(raceProduct)
	}
	return l.program(product)
}

func (l *Lab) program(name string) string {
	l.t.Helper()
	if failure := os.Getenv(envBuildError); failure != "" {
		l.t.Fatalf("lab: %s", failure)
	}
	return filepath.Join(binDir, name)
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func moduleRoot() (string, error) {
	out, err := exec.CommandContext(context.Background(), "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("cannot find the module with go env: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
}

// build compiles the programs into a directory that stays the same for one
// clone. Go leaves a current binary alone, so of all the test packages in a
// run only the first one links.
func build(root string, packages []string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "edgevpn-lab", fmt.Sprintf("%.8x", sha256.Sum256([]byte(root))))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := lockDir(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()

	builds := [][]string{{"-o", filepath.Join(dir, product), "./cmd/edgevpn"}}
	if raceEnabled() {
		builds = append(builds, []string{"-race", "-o", filepath.Join(dir, raceProduct), "./cmd/edgevpn"})
	}
	for _, pkg := range packages {
		if pkg != Release {
			builds = append(builds, []string{"-o", filepath.Join(dir, path.Base(pkg)), pkg})
		} else if err := buildRelease(root, dir); err != nil {
			return "", err
		}
	}
	pgo := "-pgo=" + cmp.Or(os.Getenv(envPGO), "off")
	for _, args := range builds {
		// Without the commit stamped in, a new commit alone causes no link.
		// Without debugging information, a link is quicker.
		cmd := exec.CommandContext(context.Background(), "go", append([]string{"build", "-buildvcs=false", "-ldflags=-w", pgo}, args...)...)
		cmd.Dir = root
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("go build %s: %w\n%.4000s", args[len(args)-1], err, out)
		}
	}
	return dir, nil
}

// installPrograms mounts each built program in binDir. A mount keeps the file
// that it was given, whatever a later build puts in its place.
func installPrograms(dir string) error {
	if dir == "" {
		return nil
	}
	lock, err := lockDir(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	names, err := lock.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		target := filepath.Join(binDir, name)
		if err := writeFile(target, ""); err != nil {
			return err
		}
		if err := bind(filepath.Join(dir, name), target); err != nil {
			return err
		}
	}
	return nil
}

// lockDir holds dir against other test processes until the file is closed.
func lockDir(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return f, nil
}
