package names_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// hostName returns the name that status gives for the node itself.
func hostName(t *testing.T, d *lab.Daemon) string {
	t.Helper()
	var status struct {
		Self struct {
			Name string `json:"dns_name"`
		}
	}
	if err := json.Unmarshal([]byte(d.Status().JSON), &status); err != nil {
		t.Fatal(err)
	}
	return status.Self.Name
}

// pair starts the members a and b on one LAN, as 10.1.0.1 and 10.1.0.2.
func pair(l *lab.Lab, lan *lab.Net, args ...string) (a, b *lab.Daemon) {
	a = l.Host("a", lan).Daemon(append([]string{"--address", "10.1.0.1/24"}, args...)...)
	b = l.Host("b", lan).Daemon(append([]string{"--address", "10.1.0.2/24"}, args...)...)
	l.StartAll(a, b)
	l.WaitSettled(lab.Patience, a, b)
	return a, b
}

func TestMembersResolve(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	a, b := pair(l, l.LAN())
	waitDig(t, l, a, "10.1.0.2", "b"+domain)
	waitDig(t, l, a, b.IPv6(), "b"+domain, "AAAA")
	for _, transport := range []string{"+notcp", "+tcp", "+noedns"} {
		equal(t, "a's own name", dig(a, transport, "A.EdgeVPN.Internal"), "10.1.0.1")
		equal(t, "IPv4 in reverse", dig(a, transport, "-x", "10.1.0.2"), "b"+domain+".")
		equal(t, "IPv6 in reverse", dig(a, transport, "-x", b.IPv6().String()), "b"+domain+".")
		equal(t, "a name that ends alike", dig(a, transport, "bb"+domain), "NXDOMAIN")
	}
	a.CLI("ping", "B"+domain+".")

	// Without systemd-resolved, one line says what to do, and resolv.conf is left alone.
	a.WaitLog("dig @127.0.0.1 -p 15353", lab.Patience)
	equal(t, "lines about systemd-resolved", fmt.Sprint(strings.Count(a.Log(), "systemd-resolved")), 1)
	equal(t, "resolv.conf", a.Host.Run("cat", "/etc/resolv.conf"), "nameserver 127.0.0.1")

	long := strings.Repeat("x", 250)
	b.CLI("dns", "add", "big", "TXT", long+"1", "TXT", long+"2", "TXT", long+"3", "TXT", long+"4", "TXT", long+"5")
	waitFor(t, l, lab.Patience, "a long answer, asked again over TCP", 5, func() string { return fmt.Sprint(strings.Count(dig(a, "big"+domain, "TXT"), long)) })
	equal(t, "records in 1232 bytes", fmt.Sprint(strings.Count(dig(a, "+ignore", "big"+domain, "TXT"), long)), 4)
	equal(t, "records in 512 bytes", fmt.Sprint(strings.Count(dig(a, "+ignore", "+noedns", "big"+domain, "TXT"), long)), 1)
}

func TestAHostNameHasOneOwner(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	owner := l.Host("owner", lan).Start("--address", "10.1.0.1/24", "--name", "web", shortLease)
	witness := l.Host("witness", lan).Start("--address", "10.1.0.2/24", shortLease)
	waitEstablished(l, "names", "web", owner, witness)

	namesake := l.Host("namesake", lan).Start("--address", "10.1.0.3/24", "--name", "WEB.example.com", shortLease)
	label := "web-" + strings.ToLower(namesake.ID()[len(namesake.ID())-6:])
	namesake.WaitWarning("name-taken", lab.Patience)
	equal(t, "the namesake's name", hostName(t, namesake), label+domain)
	refused(t, namesake, "web", "ledger", "put", "names", "web", `{"PeerID":"`+namesake.ID()+`"}`)
	for _, d := range []*lab.Daemon{owner, witness, namesake} {
		waitDig(t, l, d, "10.1.0.3", label+domain)
		// The newcomer may have the owner's entries a moment before its heartbeat.
		l.Wait("an answer for the plain name", lab.Patience, func() bool { return dig(d, "web"+domain) != "NXDOMAIN" })
		equal(t, "the plain name on "+d.Host.Name, dig(d, "web"+domain), "10.1.0.1")
	}
	if pong := witness.CLI("ping", "--json", "web"); !strings.Contains(pong, owner.ID()) {
		t.Errorf("ping web reached %s", pong)
	}
	if status := witness.CLI("status"); !strings.Contains(status, label) {
		t.Errorf("status does not tell the two apart:\n%s", status)
	}

	owner.Kill()
	waitFor(t, l, lease+slack, "the dead owner's name", "NXDOMAIN", func() string { return dig(witness, "web"+domain) })
	namesake.WaitFor("word that the name is free", lab.Patience, func(s lab.Status) bool { return strings.Contains(s.Warning("name-taken"), "free now") })
	equal(t, "the namesake's name, with the plain one free", hostName(t, namesake), label+domain)
	namesake.CLI("ledger", "release", "names", label)
	waitDig(t, l, witness, "10.1.0.3", "web"+domain)
}

func TestAZoneRoleGoesToTheHolderOfTheName(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	holder, owner := l.Host("holder", lan).Start("--name", "web.example.com"), l.Host("owner", lan).Start()
	waitEstablished(l, "names", "web", holder, owner)
	impostor, relay := l.Host("impostor", lan).Start("--name", "web"), l.Host("relay", lan).Start("start")
	l.WaitSettled(lab.Patience, holder, owner, impostor, relay)

	owner.CLI("zone", "create", "office.example", "--writer", "web")
	if zone := owner.CLI("zone", "show", "--json", "office.example"); !strings.Contains(zone, holder.ID()) || strings.Contains(zone, impostor.ID()) {
		t.Errorf("the role is not the holder's alone: %s", zone)
	}
	refused(t, owner, relay.ID()+" calls itself", "zone", "create", "other.example", "--writer", "relay")
}

func TestAPublishedNameHasOneOwner(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	a, b := pair(l, lan, shortLease)
	witness := l.Host("witness", lan).Start(shortLease) // a claim that nobody has acknowledged would yield
	a.CLI("dns", "add", "wiki")
	a.CLI("dns", "add", "*.apps"+domain, "10.1.0.1", "fd00::1")
	if _, err := a.Request("POST", "/api/dns", `{"Regex":"^db\\.prod\\.edgevpn\\.internal\\.$","Records":{"A":"10.1.0.1"}}`); err != nil {
		t.Fatal(err)
	}
	waitDig(t, l, b, "a"+domain+". 10.1.0.1", "wiki"+domain)
	waitDig(t, l, b, "fd00::1", "x.y.apps"+domain, "AAAA")
	waitDig(t, l, b, "10.1.0.1", "db.prod"+domain)
	waitEstablished(l, "names", "prod", a, b)

	for _, name := range []string{"wiki", "WIKI" + domain + ".", "a", "*.a" + domain, "x.apps" + domain, "*.prod" + domain} {
		refused(t, b, "member a", "dns", "add", name, "10.1.0.2")
	}
	refused(t, b, "member a", "dns", "remove", "wiki")
	refused(t, b, "catch-all", "dns", "add", "*"+domain, "10.1.0.2")
	if _, err := b.Request("POST", "/api/dns", `{"Regex":".*","Records":{"A":"10.1.0.2"}}`); err == nil || !strings.Contains(err.Error(), "400") {
		t.Errorf("a catch-all through the API: %v", err)
	}
	// Writing to the ledger directly gains nothing either.
	refused(t, b, "wiki", "ledger", "put", "dns", "wiki"+domain, `{"1":"10.1.0.2"}`)
	for _, name := range []string{"a", "x.apps", "*.prod", "marker"} {
		if _, err := b.Request("PUT", "/api/ledger/dns/"+name+domain, `{"1":"10.1.0.2"}`); err != nil {
			t.Fatal(err)
		}
	}
	l.WaitSettled(lab.Patience, a, b)
	for _, d := range []*lab.Daemon{a, b} {
		waitDig(t, l, d, "10.1.0.2", "marker"+domain)
		for name, want := range map[string]string{"a": "10.1.0.1", "x.apps": "10.1.0.1", "db.prod": "10.1.0.1", "x.prod": "NXDOMAIN"} {
			equal(t, name+" on "+d.Host.Name, dig(d, name+domain), want)
		}
	}

	a.Kill()
	waitFor(t, l, lease+slack, "the dead owner's name", "NXDOMAIN", func() string { return dig(b, "wiki"+domain) })
	b.CLI("dns", "add", "wiki", "10.1.0.2")
	waitDig(t, l, b, "10.1.0.2", "wiki"+domain)
	l.Wait("the name to be the second owner's", lab.Patience, func() bool { return strings.Contains(witness.Try("ledger", "get", "names", "wiki").Stdout, b.ID()) })
	waitEstablished(l, "names", "wiki", b, witness)

	// The first owner returns to what is left, and gets the rest when it falls free.
	a.Start().WaitWarning("name-conflict", lab.Patience)
	waitDig(t, l, b, "10.1.0.1", "y.apps"+domain)
	waitDig(t, l, a, "10.1.0.2", "wiki"+domain)
	b.CLI("dns", "remove", "wiki")
	waitDig(t, l, b, "a"+domain+". 10.1.0.1", "wiki"+domain)
}

func TestOddCharactersAreRefusedOrStayText(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan := l.LAN()
	a := l.Host("a", lan).Start("--address", "10.1.0.1/24")
	odd := l.Host("odd", lan).Start("--address", "10.1.0.2/24", "--name", "Müller")
	waitDig(t, l, a, "10.1.0.2", "xn--mller-kva"+domain)

	for _, name := range []string{`a"b`, "a'b", "a\nb", "a\x1b[31m", "../x", `a\b`, "müller", "a;b", "$(id)"} {
		refused(t, odd, "is not a name", "dns", "add", name, "10.1.0.2")
	}
	refused(t, odd, "control characters", "dns", "add", "note", "TXT", "a\x1b[31m")
	refused(t, odd, "neither an address nor a name", "dns", "add", "note", "10.1.0.256")
	odd.CLI("dns", "add", "note", "TXT", `say "hé"; ../<b>`)
	waitDig(t, l, a, `"say \"h\195\169\"; ../<b>"`, "note"+domain, "TXT")

	// A member can put anything in its own entry.
	if _, err := odd.Request("PUT", "/api/ledger/dns/raw"+domain, `{"1":"10.1.0.2\na.edgevpn.internal. A 10.1.0.2","16":"\u001b[2J\u202e"}`); err != nil {
		t.Fatal(err)
	}
	waitDig(t, l, a, "10.1.0.2", "raw"+domain)
	equal(t, "a's own name", dig(a, "a"+domain), "10.1.0.1")
	for _, output := range []string{a.CLI("dns", "list"), a.CLI("dns", "list", "--json"), a.CLI("status"), a.Log()} {
		if strings.ContainsAny(output, "\x1b\u202e") {
			t.Errorf("control characters in %q", output)
		}
	}
}

func TestTheCommandsWorkWithAndWithoutADaemon(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	lan, listen := l.LAN(), netip.MustParseAddrPort("127.0.0.1:5300")
	a := l.Host("a", lan).Start("--address", "10.1.0.1/24", "--dns", "off")
	equal(t, "a resolver that is off", dig(a, "a"+domain), "no answer")
	beside := a.Host.Daemon("dns", "--listen", listen.String()).Launch()
	alone := l.Host("alone", lan).Daemon("dns", "--listen", listen.String()).Launch()

	publisher := l.Host("publisher", lan).Daemon("dns", "add", "printer", "10.1.0.9")
	if list := publisher.CLI("dns", "list"); !strings.Contains(list, "a"+domain) {
		t.Errorf("the list lacks a:\n%s", list)
	}
	publisher.Launch()
	ask := func(d *lab.Daemon, name, want string) {
		t.Helper()
		waitFor(t, l, lab.Patience, name+" on "+d.Host.Name, want, func() string { return digAt(d.Host, listen, name+domain) })
	}
	for _, resolver := range []*lab.Daemon{beside, alone} {
		ask(resolver, "a", "10.1.0.1")
		ask(resolver, "printer", "10.1.0.9")
	}
	if identities := a.StateFiles("control.sock"); len(identities) != 1 {
		t.Errorf("the command beside a daemon ran a node of its own: %v", identities)
	}
	publisher.Stop()
	ask(beside, "printer", "NXDOMAIN")

	alone.Stop()
	a.Stop()
	equal(t, "the exit code without the daemon", fmt.Sprint(beside.Wait(lab.Patience)), 1)
}
