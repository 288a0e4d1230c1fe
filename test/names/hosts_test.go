package names_test

import (
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// found returns the IPv4 address that the C library finds for a name, or "".
func found(h *lab.Host, name string) string {
	address, _, _ := strings.Cut(h.Try("getent", "-s", "files", "ahostsv4", name).Stdout, " ")
	return address
}

// Each host's file is a mount, as in a container.
func TestNamesResolveThroughTheHostsFile(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	h := l.Host("a", lan)
	const original = "127.0.0.1\tlocalhost\n192.168.1.9 nas"
	h.WriteFile("etc/hosts", original)
	wait := func(name, want string) {
		t.Helper()
		waitFor(t, l, lab.Patience, name, want, func() string { return found(h, name) })
	}
	a := h.Start("--address", "10.1.0.1/24")
	nas := l.Host("nas", lan).Start("--address", "10.1.0.2/24")
	nas.CLI("dns", "add", "bank.example", "10.1.0.2")
	nas.CLI("dns", "add", "photos")
	wait("photos"+domain, "10.1.0.2")
	equal(t, "the member", found(h, "NAS"+domain), "10.1.0.2")
	equal(t, "the host's own nas", found(h, "nas"), "192.168.1.9")
	equal(t, "a name outside the network's", found(h, "bank.example"), "")
	equal(t, "in reverse", strings.Fields(h.Run("getent", "-s", "files", "hosts", nas.IPv6().String()))[1], "nas"+domain)

	// Something writes the file afresh, as cloud-init does.
	h.WriteFile("etc/hosts", original)
	wait("nas"+domain, "10.1.0.2")
	nas.CLI("dns", "remove", "photos")
	wait("photos"+domain, "")
	a.Stop()
	equal(t, "the file after a stop", h.Run("cat", "/etc/hosts"), original)

	a.Start()
	wait("a"+domain, "10.1.0.1")
	a.Kill()
	a.Args = append(a.Args, "--dns=off")
	a.Start()
	equal(t, "the file after a crash", h.Run("cat", "/etc/hosts"), original)
	a.Stop()

	h.Run("mount", "-o", "remount,bind,ro", "/etc/hosts")
	a.Args = nil
	a.Start().WaitLog("read-only", lab.Patience)
	equal(t, "a warning about a file that is read-only on purpose", a.Status().Warning("dns-split-failed"), "")
}

// That is how `ip netns exec` leaves it, and the outer host's programs could not reach the members.
func TestTheHostsFileOfAnOuterHostIsLeftAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	h := l.Host("a", l.LAN())
	h.Run("umount", "/etc/hosts") // which lays bare the sandbox's, and not the machine's
	h.Run("test", "/etc/hosts", "-ef", "/dev/shm/sandbox/etc/hosts")
	h.Start("--address", "10.1.0.1/24").WaitLog("another host's", lab.Patience)
	equal(t, "its own name", found(h, "a"+domain), "")
}
