// Package deploy_test runs the binary as people deploy it: under systemd, and with a container's restrictions.
package deploy_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Release) }

// machine is a booted host that has the lab's token in /root.
type machine struct {
	*lab.Machine
	t *testing.T
}

func boot(t *testing.T, l *lab.Lab, host *lab.Host) machine {
	t.Helper()
	host.WriteFile("machine/root/token", l.Token()+"\r\n")
	return machine{host.Boot(), t}
}

// try runs a shell command as the machine's root.
func (m machine) try(command string) lab.Result {
	return m.Shell(command)
}

func (m machine) run(command string) string {
	m.t.Helper()
	result := m.try(command)
	if !result.OK() {
		m.t.Fatalf("%s: %v", command, result)
	}
	return strings.TrimSpace(result.Stdout + result.Stderr)
}

// want runs a command, and fails the test unless it prints text and ends with that exit code.
func (m machine) want(command string, code int, text string) {
	m.t.Helper()
	if result := m.try(command); result.Code != code || !strings.Contains(result.Stdout+result.Stderr, text) {
		m.t.Fatalf("%s: want exit code %d and %q, got %v", command, code, text, result)
	}
}

// installPackage installs a .deb with the binary, and with the units and scripts that `make dist` packs.
func (m machine) installPackage() {
	deploy, err := filepath.Abs("../../deploy")
	if err != nil {
		m.t.Fatal(err)
	}
	m.Run("cp", "-r", deploy, "machine/root")
	m.run(`mkdir -p deb/DEBIAN deb/usr/bin deb/lib/systemd/system /var/lib/dpkg
		cp edgevpn deb/usr/bin; cp deploy/systemd/* deb/lib/systemd/system
		install deploy/package/postinstall deb/DEBIAN/postinst; install deploy/package/preremove deb/DEBIAN/prerm
		install deploy/package/postremove deb/DEBIAN/postrm
		printf 'Package: edgevpn\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >deb/DEBIAN/control
		dpkg-deb -Znone --build deb edgevpn.deb; dpkg --install edgevpn.deb`)
}
