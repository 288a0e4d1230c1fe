package lab

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// WGQuick brings a WireGuard configuration up as it stands, with the real wg-quick, and
// returns its path. The host gets the real systemd-resolved, which takes the file's DNS line.
func (h *Host) WGQuick(config string) (path string) {
	h.lab.t.Helper()
	h.lab.Require("wg-quick", "wireguard-go")
	resolved := h.Resolved()
	resolved.Start()
	// Under this name, resolvectl is the program that wg-quick calls.
	programs := filepath.Join(h.Dir, "programs")
	h.lab.must("make a folder", os.Mkdir(programs, 0o700))
	h.Run("sh", "-ec", `ln -s "$(command -v "$1")" "$2"`, "sh", resolved.control, filepath.Join(programs, "resolvconf"))
	i := slices.IndexFunc(h.Env, func(v string) bool { return strings.HasPrefix(v, "PATH=") })
	h.Env[i] = "PATH=" + programs + ":" + strings.TrimPrefix(h.Env[i], "PATH=")

	path = h.WriteFile("wg0.conf", config+"\n")
	h.Run("wg-quick", "up", path)
	return path
}
