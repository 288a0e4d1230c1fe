package lab

import (
	"os"
	"path/filepath"
	"strings"
)

const busConfig = `<busconfig>
  <listen>unix:path=/run/dbus/system_bus_socket</listen>
  <auth>EXTERNAL</auth>
  <policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
</busconfig>`

// Resolved is the real systemd-resolved, on a system bus of its host's own.
type Resolved struct {
	host             *Host
	program, control string
}

// Resolved starts the bus and points resolv.conf at the stub, which does not
// run before Start. It has these global servers, and no fallback.
func (h *Host) Resolved(servers ...string) *Resolved {
	h.lab.t.Helper()
	r := &Resolved{h, "/lib/systemd/systemd-resolved", "resolvectl"}
	// "make tools" unpacks it there on a machine that does not have it.
	unpacked := filepath.Join(os.Getenv(envModuleRoot), "bin", "resolved")
	for _, lib := range []string{"lib", "usr/lib"} {
		if path := filepath.Join(unpacked, lib, "systemd/systemd-resolved"); installed(path) {
			libraries, _ := filepath.Glob(unpacked + "/usr/lib/*/systemd") // the pattern is well formed
			h.Env = append(h.Env, "LD_LIBRARY_PATH="+strings.Join(libraries, ":"))
			r.program, r.control = path, filepath.Join(unpacked, "usr/bin/resolvectl")
		}
	}
	h.lab.Require("dbus-daemon", "mount", r.program, r.control)

	// It wants a user of its own, and must read none of the machine's settings.
	h.Run("mount", "--bind", h.WriteFile("passwd", "root:x:0:0::/:/bin/sh\nsystemd-resolve:x:0:0::/:/bin/sh\n"), "/etc/passwd")
	settings := h.WriteFile("systemd/resolved.conf",
		"[Resolve]\nDNS="+strings.Join(servers, " ")+"\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\nDNSSEC=no\n")
	h.Run("mount", "--bind", filepath.Dir(settings), "/etc/systemd")
	h.WriteFile("etc/resolv.conf", "nameserver 127.0.0.53\n")
	h.Run("mkdir", "-p", "/run/systemd")
	h.startBus()
	return r
}

func (h *Host) startBus() {
	h.lab.t.Helper()
	h.Run("mkdir", "-p", "/run/dbus")
	h.Spawn("dbus-daemon", "--nofork", "--nosyslog", "--config-file", h.WriteFile("bus.conf", busConfig))
	h.lab.Wait("the system bus", Patience, func() bool {
		_, err := os.Stat(filepath.Join(h.Dir, "run/dbus/system_bus_socket"))
		return err == nil
	})
}

// Start runs it, and waits until it is on the bus.
func (r *Resolved) Start() *Process {
	r.host.lab.t.Helper()
	p := r.host.Spawn(r.program)
	r.host.lab.Wait("systemd-resolved", Patience, func() bool { return r.host.Try(r.control, "dns").OK() })
	return p
}

// Control runs resolvectl, and returns what it printed.
func (r *Resolved) Control(args ...string) string {
	r.host.lab.t.Helper()
	return r.host.Run(r.control, args...)
}
