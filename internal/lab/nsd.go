package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// NSD starts that authoritative DNS server on port 53 of the host's IPv4
// address, with that many processes. config holds its key and zone clauses.
func (h *Host) NSD(processes int, config string) *Process {
	h.lab.t.Helper()
	unpacked := filepath.Join(os.Getenv(envModuleRoot), "bin", "nsd")
	program := "nsd"
	if !installed(program) {
		program = filepath.Join(unpacked, "usr", "sbin", "nsd")
		h.lab.Require(program)
	}
	libraries, _ := filepath.Glob(filepath.Join(unpacked, "usr", "lib", "*-linux-*")) // the pattern is well formed
	path := h.WriteFile("nsd.conf", fmt.Sprintf(`server:
	ip-address: %s
	server-count: %d
	reuseport: yes
	minimal-responses: yes
	rrl-ratelimit: 0
	rrl-whitelist-ratelimit: 0
	username: ""
	database: ""
	pidfile: ""
	xfrdfile: ""
	zonesdir: %[3]q
	xfrdir: %[3]q
	zonelistfile: "zone.list"
remote-control:
	control-enable: no
%s`, h.IPv4(), processes, h.Dir, config))
	p := h.spawn(h.newLogPath(), []string{"LD_LIBRARY_PATH=" + strings.Join(libraries, ":")}, program, "-d", "-c", path)
	p.WaitLog("nsd started", Patience)
	return p
}
