package names_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestOnlyConfirmedNamesResolveWithoutADomain(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	router := startUpstream(t, l.Host("router", lan))
	admin := l.Host("admin", lan).Daemon("--address", "10.1.0.1/24")
	admin.Token = admin.CLI("network", "create")
	invite := admin.Start().CLI("invite", "--uses", "3")
	join := func(h *lab.Host, args ...string) *lab.Daemon {
		d := h.Daemon(args...)
		d.Token = invite
		return d.Start()
	}
	host := newSystemd(l, l.Host("desk", lan), router.address)
	const own = "192.168.1.9 nas\n"
	host.WriteFile("etc/hosts", own)
	desk, impostor := join(host.Host, "--address", "10.1.0.2/24"), join(l.Host("impostor", lan), "--address", "10.1.0.3/24", "--name", "db")
	db := join(l.Host("server", lan), "--address", "10.1.0.4/24")
	l.WaitSettled(lab.Patience, admin, desk, impostor, db)
	impostor.CLI("dns", "add", "docs")
	refused(t, impostor, "kept for the names that an admin has confirmed", "dns", "add", "*.confirmed"+domain)
	impostor.CLI("ledger", "put", "dns", "wpad.confirmed"+domain, `{"1":"10.1.0.3"}`)
	l.WaitSettled(lab.Patience, admin, desk, impostor)

	// members returns the members' IPv4 addresses among all that the C library finds.
	members := func(name string) string {
		words := strings.Fields(host.Try("getent", "ahostsv4", name).Stdout)
		return strings.Join(slices.Compact(slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, "10.1.") })), " ")
	}
	wait := func(name, want string) {
		t.Helper()
		waitFor(t, l, lab.Patience, name, want, func() string { return members(name) })
	}
	check := func(way string) {
		t.Helper()
		wait("db", "10.1.0.4")
		wait("admin", "10.1.0.1")
		wait("db"+domain, "10.1.0.3")
		wait("docs"+domain, "10.1.0.3")
		for _, name := range []string{"server", "docs", "wpad"} {
			equal(t, name+" "+way, members(name), "")
		}
	}
	wait("db"+domain, "10.1.0.3")
	equal(t, "db before an admin has confirmed it", members("db"), "")
	admin.CLI("members", "add", db.ID(), "--name", "db")
	admin.CLI("members", "add", desk.ID(), "--name", "nas")
	waitDig(t, l, desk, "10.1.0.2", "nas.confirmed"+domain)
	check("through the hosts file")
	equal(t, "its own choice of a name", members("desk"), "")
	equal(t, "a name from the user's own line", members("nas"), "")
	equal(t, "in reverse", strings.Fields(host.Run("getent", "hosts", "10.1.0.4"))[1], "server"+domain)

	host.resolved.Start()
	desk.WaitLog("names resolve through systemd-resolved", lab.Patience)
	check("with a resolv.conf that names only the stub")

	// Most hosts have a link to this file.
	host.WriteFile("etc/resolv.conf", host.Run("cat", "/run/systemd/resolve/stub-resolv.conf")+"\n")
	waitFor(t, l, lab.Patience, "the hosts file", strings.TrimSpace(own), func() string { return host.Run("cat", "/etc/hosts") })
	check("through systemd-resolved")
	equal(t, "the name that was searched for", strings.Fields(host.Run("getent", "ahostsv4", "db"))[2], "db.confirmed"+domain)
	host.waitStub(t, "NOERROR", "com.", "NS") // which it now sends to the daemon

	admin.CLI("revoke", db.ID())
	waitDig(t, l, desk, "NXDOMAIN", "db.confirmed"+domain)
	host.resolved.Control("flush-caches")
	wait("db", "") // it reads the hosts file again only after 2 s
}
