// Package deploy_test runs the binary as people deploy it: under systemd, and with a container's restrictions.
package deploy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Release) }

// machine is a host of the lab that has booted a real systemd. Its root is
// empty but for a layer over the test machine's /usr, and the lab's binary in /root.
type machine struct {
	*lab.Host
	t    *testing.T
	root string
	init string // systemd's process ID
	halt func()
}

func boot(t *testing.T, l *lab.Lab, host *lab.Host) machine {
	t.Helper()
	l.Require("systemd-nspawn", "systemd-analyze", "dbus-daemon", "kill")
	if uids, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(uids), "4294967295") {
		t.Skip("systemd-nspawn needs root, not a user namespace")
	}
	m := machine{Host: host, t: t, root: filepath.Join(host.Dir, "machine")}
	for name, content := range map[string]string{
		"etc/os-release":                "ID=lab\n",
		"etc/passwd":                    "root:x:0:0::/root:/bin/sh\nmessagebus:x:100:100::/:/bin/false\nsystemd-network:x:101:101::/:/bin/false\n",
		"etc/group":                     "root:x:0:\nmessagebus:x:100:\nsystemd-network:x:101:\n",
		"etc/machine-id":                "0123456789abcdef0123456789abcdef\n",
		"etc/systemd/system/lab.target": "[Unit]\nWants=basic.target systemd-journald.service\nAfter=basic.target\n",
		"etc/systemd/system.conf":       "[Manager]\nDefaultEnvironment=EDGEVPNDHT=false\nShowStatus=no\n",
		"root/token":                    l.Token() + "\r\n",
		"usr/local/.keep":               "",
	} {
		host.WriteFile("machine/"+name, content)
	}
	host.Run("sh", "-ec", "for dir in bin sbin lib lib64; do ln -s usr/$dir machine/$dir; done; mkdir usr local")
	return m.powerOn(l)
}

// powerOn boots a machine that is new or has halted. Its files are as it left them.
func (m machine) powerOn(l *lab.Lab) machine {
	t, host := m.t, m.Host
	t.Helper()
	// The lab hides /sys, and nspawn wants a control group to start from.
	nspawn := host.Spawn("sh", "-ec", `
		test -e /sys/fs/cgroup/cgroup.procs || mount -t cgroup2 none /sys/fs/cgroup
		group=$(mktemp -d /sys/fs/cgroup/edgevpn-lab.XXXXXX)
		echo $$ >$group/cgroup.procs && echo $group >cgroup
		exec systemd-nspawn --directory machine --register=no --keep-unit --console=pipe --resolv-conf=off --timezone=off \
			--link-journal=no --capability=CAP_NET_ADMIN --overlay "/usr:$PWD/usr:/usr" --bind "$PWD/local:/usr/local" --bind /dev/net/tun \
			--bind-ro "$0:/root/edgevpn" --boot -- --unit=lab.target`, l.Binary())
	m.init, m.halt = "", func() {
		if !nspawn.Running() {
			return
		}
		if t.Failed() && m.init != "" {
			t.Log(m.try("journalctl --no-pager --lines 80"))
		}
		nspawn.Signal(syscall.SIGTERM)
		nspawn.Wait(lab.Patience)
		host.Run("sh", "-ec", `find "$(cat cgroup)" -depth -type d -delete`)
	}
	t.Cleanup(m.halt)
	l.Wait("systemd to boot", lab.Patience, func() bool {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", nspawn.PID()))
		m.init, _, _ = strings.Cut(string(children), " ")
		return m.init != "" && m.try("systemctl is-active lab.target").OK()
	})
	return m
}

// try runs a shell command as the machine's root.
func (m machine) try(command string) lab.Result {
	return m.Try("nsenter", "--all", "--target", m.init, "env", "-i", "-C", "/root", "PATH=/usr/local/bin:/usr/bin:/usr/sbin", "sh", "-ec", command)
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
