package names_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// systemd is a host that can run the real systemd-resolved.
type systemd struct {
	*lab.Host
	lab      *lab.Lab
	resolved *lab.Resolved
}

func newSystemd(l *lab.Lab, h *lab.Host, nameserver netip.Addr) systemd {
	return systemd{h, l, h.Resolved(nameserver.String())}
}

// waitStub waits until the host's programs get that answer.
func (s systemd) waitStub(t *testing.T, want any, args ...string) {
	t.Helper()
	waitFor(t, s.lab, lab.Patience, fmt.Sprint(args, " through systemd-resolved"), want, func() string {
		return digAt(s.Host, netip.MustParseAddrPort("127.0.0.53:53"), args...)
	})
}

func TestSplitDNS(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	router := startUpstream(t, l.Host("router", lan))
	host := newSystemd(l, l.Host("a", lan), router.address)
	b := l.Host("b", lan).Start("--address", "10.1.0.2/24")
	b.CLI("dns", "add", "git.corp.example")

	// It may start after the daemon.
	a := host.Start("--address", "10.1.0.1/24", "--dns-allow", "corp.example")
	a.WaitLog("systemd-resolved is not running", lab.Patience)
	waitDig(t, l, a, "b"+domain+". 10.1.0.2", "git.corp.example")
	resolved := host.resolved.Start()
	a.WaitLog("names resolve through systemd-resolved", lab.Patience)

	host.waitStub(t, "10.1.0.2", "b"+domain)
	host.waitStub(t, b.IPv6(), "b"+domain, "AAAA")
	host.waitStub(t, "b"+domain+".", "-x", "10.1.0.2")
	host.waitStub(t, "b"+domain+".", "-x", b.IPv6().String())
	host.waitStub(t, "NXDOMAIN", "nobody"+domain)
	host.waitStub(t, "b"+domain+". 10.1.0.2", "git.corp.example")
	host.waitStub(t, public, "mail.corp.example") // from us, and not back to systemd-resolved
	if found := host.Run("getent", "ahosts", "b"+domain); !strings.Contains(found, "10.1.0.2") {
		t.Errorf("the C library finds %s", found)
	}
	equal(t, "questions about members that reached the router", router.count("edgevpn"), 0)
	forwarded := a.Status().Counters["dns_forwarded"]
	host.waitStub(t, public, "www.example")
	equal(t, "public names that came to the daemon", fmt.Sprint(a.Status().Counters["dns_forwarded"]-forwarded), 0)
	equal(t, "a public name asked of the daemon", dig(a, "other.example"), public)

	// It may also restart, and forget.
	resolved.Kill()
	host.Run("rm", "-r", "/run/systemd/resolve")
	host.resolved.Start()
	host.waitStub(t, "10.1.0.1", "a"+domain)

	// So may others have it forget, and the interface may go.
	host.resolved.Control("revert", "edgevpn0")
	host.waitStub(t, "a"+domain+".", "-x", "10.1.0.1")
	waitHostsFile := func(want string) {
		t.Helper()
		waitFor(t, l, lab.Patience, "the hosts file", want, func() string { return found(host.Host, "a"+domain) })
	}
	b.CLI("dns", "add", "*.b"+domain) // which only the resolver knows
	host.waitStub(t, "b"+domain+". 10.1.0.2", "one.b"+domain)
	host.Run("ip", "link", "del", "edgevpn0")
	host.waitStub(t, "b"+domain+". 10.1.0.2", "two.b"+domain)
	waitHostsFile("")

	// Programs that do not ask it get the hosts file.
	host.WriteFile("etc/resolv.conf", "nameserver "+router.address.String()+"\n")
	waitHostsFile("10.1.0.1")
	host.WriteFile("etc/resolv.conf", "nameserver 127.0.0.53\n")
	waitHostsFile("")

	settings := func() string {
		return fmt.Sprint(strings.Contains(host.resolved.Control("domain"), "edgevpn.internal"))
	}
	equal(t, "the settings are there", settings(), true)
	a.Kill()
	waitFor(t, l, lab.Patience, "the settings after a crash", false, settings)
	host.waitStub(t, public, "after.example")
	host.waitStub(t, public, "after.corp.example")

	// An interface that outlives the daemon keeps no settings either.
	host.Run("ip", "tuntap", "add", "kept0", "mode", "tun")
	a.Args = []string{"--interface", "kept0", "--bootstrap-iface=false", "--dns", "127.0.0.1:53"}
	a.Start()
	waitFor(t, l, lab.Patience, "the settings", true, settings)
	a.Stop()
	equal(t, "the settings after a stop", settings(), false)
}
