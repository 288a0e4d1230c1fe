package lab

import (
	"os"
	"path/filepath"
	"strings"
)

// Avahi is the real mDNS daemon with Debian's configuration, on a system bus of its host's own.
type Avahi struct {
	host *Host
	root string
}

// Avahi starts it, and waits until it has its host's name.
func (h *Host) Avahi() *Avahi {
	h.lab.t.Helper()
	a := &Avahi{h, "/"}
	// "make tools" unpacks it there on a machine that does not have it.
	if unpacked := filepath.Join(os.Getenv(envModuleRoot), "bin", "avahi"); installed(filepath.Join(unpacked, "usr/sbin/avahi-daemon")) {
		libraries, _ := filepath.Glob(filepath.Join(unpacked, "usr", "lib", "*-linux-*")) // the pattern is well formed
		a.root, h.Env = unpacked, append(h.Env, "LD_LIBRARY_PATH="+strings.Join(libraries, ":"))
	}
	daemon := filepath.Join(a.root, "usr/sbin/avahi-daemon")
	h.lab.Require("dbus-daemon", "mount", daemon, a.tool("browse"))

	// It wants a user and a group of its own.
	h.Run("mount", "--bind", h.WriteFile("passwd", "root:x:0:0::/:/bin/sh\navahi:x:0:0::/:/bin/sh\n"), "/etc/passwd")
	h.Run("mount", "--bind", h.WriteFile("group", "root:x:0:\navahi:x:0:\n"), "/etc/group")
	h.startBus()
	h.Spawn(daemon, "--no-drop-root", "--no-chroot", "--no-rlimits", "--file", filepath.Join(a.root, "etc/avahi/avahi-daemon.conf")).
		WaitLog("Server startup complete", Patience)
	return a
}

func (a *Avahi) tool(name string) string { return filepath.Join(a.root, "usr/bin/avahi-"+name) }

// Try runs one of Avahi's commands, such as "resolve".
func (a *Avahi) Try(tool string, args ...string) Result { return a.host.Try(a.tool(tool), args...) }

// Spawn starts one in the background.
func (a *Avahi) Spawn(tool string, args ...string) *Process {
	a.host.lab.t.Helper()
	return a.host.Spawn(a.tool(tool), args...)
}
