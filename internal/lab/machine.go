package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Machine is a host that has booted a real systemd. Its root is empty but for
// a layer over the test machine's /usr, and the lab's binary in /root.
type Machine struct {
	*Host
	Root string // where the test sees the machine's files

	nspawn *Process
	init   string // systemd's process ID
}

// Boot makes a machine of the host, and waits until systemd is up.
func (h *Host) Boot() *Machine {
	h.lab.t.Helper()
	h.lab.Require("systemd-nspawn", "systemd-analyze", "dbus-daemon", "kill")
	if uids, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(uids), "4294967295") {
		skip(h.lab.t, "systemd-nspawn needs root, not a user namespace")
	}
	for name, content := range map[string]string{
		"etc/os-release":                "ID=lab\n",
		"etc/passwd":                    "root:x:0:0::/root:/bin/sh\nmessagebus:x:100:100::/:/bin/false\nsystemd-network:x:101:101::/:/bin/false\n",
		"etc/group":                     "root:x:0:\nmessagebus:x:100:\nsystemd-network:x:101:\n",
		"etc/hosts":                     hostsFile,
		"etc/machine-id":                "0123456789abcdef0123456789abcdef\n",
		"etc/systemd/system/lab.target": "[Unit]\nWants=basic.target systemd-journald.service\nAfter=basic.target\n",
		"etc/systemd/system.conf":       "[Manager]\nDefaultEnvironment=EDGEVPNDHT=false\nShowStatus=no\n",
		"root/.keep":                    "",
		"usr/local/.keep":               "",
	} {
		h.WriteFile("machine/"+name, content)
	}
	h.Run("sh", "-ec", "for dir in bin sbin lib lib64; do ln -s usr/$dir machine/$dir; done; mkdir usr local")
	m := &Machine{Host: h, Root: filepath.Join(h.Dir, "machine")}
	m.PowerOn()
	return m
}

// PowerOn boots a machine that has halted. Its files are as it left them.
func (m *Machine) PowerOn() {
	m.lab.t.Helper()
	// The lab hides /sys, and nspawn wants a control group to start from.
	m.init, m.nspawn = "", m.Spawn("sh", "-ec", `
		test -e /sys/fs/cgroup/cgroup.procs || mount -t cgroup2 none /sys/fs/cgroup
		group=$(mktemp -d /sys/fs/cgroup/edgevpn-lab.XXXXXX)
		echo $$ >$group/cgroup.procs && echo $group >cgroup
		exec systemd-nspawn --directory machine --hostname "$1" --register=no --keep-unit --console=pipe --resolv-conf=off --timezone=off \
			--link-journal=no --capability=CAP_NET_ADMIN --overlay "/usr:$PWD/usr:/usr" --bind "$PWD/local:/usr/local" --bind /dev/net/tun \
			--bind-ro "$0:/root/edgevpn" --boot -- --unit=lab.target`, m.lab.Binary(), m.Name)
	m.lab.t.Cleanup(m.Halt)
	m.lab.Wait("systemd to boot", Patience, func() bool {
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", m.nspawn.PID()))
		m.init, _, _ = strings.Cut(string(children), " ")
		return m.init != "" && m.Shell("systemctl is-active lab.target").OK()
	})
}

// Halt shuts the machine down, unless it is down already.
func (m *Machine) Halt() {
	if !m.nspawn.Running() {
		return
	}
	if m.lab.t.Failed() && m.init != "" {
		m.lab.t.Log(m.Shell("journalctl --no-pager --lines 80"))
	}
	m.nspawn.Signal(syscall.SIGTERM)
	m.nspawn.Wait(Patience)
	m.Run("sh", "-ec", `find "$(cat cgroup)" -depth -type d -delete`)
}

// Enter returns the words that make a command of the host run as the machine's root.
func (m *Machine) Enter() []string {
	return []string{"nsenter", "--all", "--target", m.init, "env", "-i", "-C", "/root", "PATH=/usr/local/bin:/usr/bin:/usr/sbin"}
}

// Shell is Try for a shell command of the machine's root.
func (m *Machine) Shell(command string) Result {
	words := append(m.Enter(), "sh", "-ec", command)
	return m.Try(words[0], words[1:]...)
}
