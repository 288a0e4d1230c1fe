package platform

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// browserStores are the NSS databases below a home directory: Chromium's two places, those of its snap and of Flatpak's programs, and Firefox's profiles.
func browserStores(home string) (dirs []string) {
	for _, pattern := range []string{
		".pki/nssdb", ".local/share/pki/nssdb", "snap/chromium/current/.pki/nssdb", "snap/chromium/current/.local/share/pki/nssdb",
		".var/app/*/.pki/nssdb", ".mozilla/firefox/*", ".config/mozilla/firefox/*", "snap/firefox/common/.mozilla/firefox/*",
		".var/app/*/.mozilla/firefox/*",
	} {
		files, _ := filepath.Glob(filepath.Join(home, pattern, "cert9.db")) // an error is the same as no match
		for _, file := range files {
			dirs = append(dirs, filepath.Dir(file))
		}
	}
	return dirs
}

// browserUser returns the home of the person at the keyboard, and who a command is to run as, or nil for
// this process's user. Root must not write in another's home itself, where any file may be a link.
func browserUser() (home string, as *syscall.Credential, err error) {
	name := os.Getenv("SUDO_USER")
	if name == "" || name == "root" || os.Geteuid() != 0 {
		if home = os.Getenv("HOME"); home != "" {
			return home, nil, nil
		}
		self, err := user.Current() // a script that systemd runs has no such variable
		if err != nil {
			return "", nil, err
		}
		return self.HomeDir, nil, nil
	}
	person, err := user.Lookup(name)
	if err != nil {
		return "", nil, err
	}
	uid, err := strconv.ParseUint(person.Uid, 10, 32)
	gid, errGroup := strconv.ParseUint(person.Gid, 10, 32)
	return person.HomeDir, &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(err, errGroup)
}

// SetBrowserRoot is SetSystemRoot for the user's browsers, which on Linux have stores of their own. It returns those.
func SetBrowserRoot(ctx context.Context, root RootCertificate) (stores []string, err error) {
	home, as, err := browserUser()
	if err != nil {
		return nil, err
	}
	stores = browserStores(home)
	if _, err := exec.LookPath("certutil"); err != nil && (root.PEM != "" || len(stores) > 0) {
		return nil, ErrNoCertutil
	}
	run := func(input string, command ...string) error {
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Stdin, cmd.SysProcAttr = strings.NewReader(input), &syscall.SysProcAttr{Credential: as}
		return runTool(cmd)
	}
	// For a Chromium that has yet to be started.
	first := filepath.Join(home, ".pki/nssdb")
	if root.PEM != "" && !slices.Contains(stores, first) && !slices.Contains(stores, filepath.Join(home, ".local/share/pki/nssdb")) {
		if err = run("", "mkdir", "-p", "-m", "700", first); err == nil {
			err = run("", "certutil", "-N", "--empty-password", "-d", "sql:"+first)
		}
		if err == nil {
			stores = append(stores, first)
		}
	}
	for _, dir := range stores {
		named := []string{"-d", "sql:" + dir, "-n", root.Name}
		certutil := func(input string, args ...string) error {
			return run(input, slices.Concat([]string{"certutil"}, args, named)...)
		}
		if certutil("", "-L") == nil {
			err = errors.Join(err, certutil("", "-D"))
		}
		if root.PEM != "" {
			err = errors.Join(err, certutil(root.PEM, "-A", "-a", "-t", "C,,"))
		}
	}
	return stores, err
}
