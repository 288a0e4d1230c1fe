package lab

import (
	"os"
	"path/filepath"
)

// UFW gives the host the real ufw, with Debian's settings in files of its own, and
// returns the shell words that run it. It is not enabled yet.
func (h *Host) UFW() string {
	h.lab.t.Helper()
	// "make tools" unpacks it there on a machine that does not have it.
	root := filepath.Join(os.Getenv(envModuleRoot), "bin", "ufw")
	if !installed(root + "/usr/sbin/ufw") {
		root = "/"
	}
	h.lab.Require("iptables", "/usr/bin/python3", root+"/usr/sbin/ufw")
	h.Run("sh", "-ec", `mkdir -p ufw/etc/ufw/applications.d ufw/etc/default ufw/lib/ufw ufw/usr/sbin; cd ufw
		cp "$0"/usr/share/ufw/iptables/*.rules "$0"/usr/share/ufw/ufw.conf etc/ufw
		cp "$0"/lib/ufw/ufw-init* lib/ufw
		sed '/^IPT_SYSCTL/d; /^IPT_MODULES/d' "$0"/etc/default/ufw >etc/default/ufw
		ln -s /usr/sbin/iptables* /usr/sbin/ip6tables* usr/sbin`, root)
	return "PYTHONPATH=" + root + "/usr/lib/python3/dist-packages " + root + "/usr/sbin/ufw --rootdir=" + h.Dir + "/ufw/ --datadir=" + h.Dir + "/ufw/"
}
