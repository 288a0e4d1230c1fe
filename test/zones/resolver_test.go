package zones

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func resolve(d *lab.Daemon, name string) string {
	return d.Host.Run("dig", "@127.0.0.1", "-p", "15353", name)
}

func waitResolves(l *lab.Lab, d *lab.Daemon, name, want string) {
	l.Wait(name+" to resolve on "+d.Host.Name, lab.Patience, func() bool { return strings.Contains(resolve(d, name), want) })
}

func TestTheResolverAnswersForAcceptedZones(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("dig")
	owner := l.Host("owner", l.Internet()).Start("--dns-forwarder=false", "--ownership-ttl", "10s")
	member := l.Host("member", l.Internet()).Start(owner.Bootstrap(), "--dns-forwarder=false", "--dns-allow", origin)
	other := l.Host("other", l.Internet()).Start(owner.Bootstrap(), "--dns-forwarder=false")
	owner.CLI("zone", "create", origin)
	owner.CLI("zone", "record", "add", origin, "www", "A", "192.0.2.80")
	owner.CLI("zone", "record", "add", origin, "host", "CNAME", "member.edgevpn.internal.")
	other.CLI("dns", "add", "www."+origin, "192.0.2.66")
	other.CLI("dns", "add", "extra."+origin, "192.0.2.66")
	l.WaitSettled(lab.Patience, owner, member, other)

	waitResolves(l, member, "host."+origin, member.IPv4().String()+"\n")
	for _, d := range []*lab.Daemon{owner, member} {
		mustContain(t, resolve(d, "www."+origin), "flags: qr aa", "192.0.2.80")
		mustContain(t, resolve(d, "extra."+origin), "NXDOMAIN", "hostmaster."+origin)
	}
	mustContain(t, member.Host.Run("dig", "@127.0.0.1", "-p", "15353", "+tcp", "www."+origin, "MX"), "NOERROR", "flags: qr aa", "ANSWER: 0", "hostmaster."+origin)
	mustContain(t, resolve(other, "www."+origin), "REFUSED")

	owner.Kill()
	member.WaitFor("the owner's death", 2*lab.Patience, func(s lab.Status) bool { return !s.Peer(owner.ID()).Live })
	mustContain(t, resolve(member, "www."+origin), "192.0.2.80")
	mustFail(t, other.Try("zone", "create", origin), "exists already")
	mustFail(t, other.Try("zone", "create", "www."+origin), "lies in the zone")
	mustFail(t, other.Try("zone", "delete", origin), "only the owner")
	mustFail(t, other.Try("ledger", "delete", "zones", origin), "only its owner")
}

func TestAPolicyGrantsZones(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("dig")
	admin := l.Host("admin", l.Internet()).Daemon()
	admin.Token = admin.CLI("network", "create")
	admin.Start()
	member := l.Host("member", l.Internet()).Daemon()
	member.Token = admin.CLI("invite")
	member.Start()
	l.WaitSettled(lab.Patience, admin, member)
	admin.CLI("members", "add", member.ID(), "--name", "member")
	grant := func(to string) {
		admin.CLI("policy", "apply", admin.Host.WriteFile("policy.yaml",
			"grants:\n  zones:\n    "+origin+": ["+to+"]\nsettings:\n  dns:\n    suffixes: ["+origin+"]\n"))
		l.WaitSettled(lab.Patience, admin, member)
	}

	mustFail(t, member.Try("zone", "create", origin), "grants.zones")
	mustFail(t, member.Try("ledger", "put", "zones", origin, `{"format":1,"id":"a"}`), "grants.zones")
	grant("member")
	mustFail(t, admin.Try("zone", "create", origin), "grants.zones")
	l.Wait("the grant", lab.Patience, func() bool { return member.Try("zone", "create", origin).OK() })
	member.CLI("zone", "record", "add", origin, "www", "A", "192.0.2.80")
	ds := member.CLI("zone", "sign", origin)
	waitResolves(l, admin, "www."+origin, "192.0.2.80")

	// A grant that is taken away and given back costs the zone nothing.
	grant("admin")
	member.WaitWarning("zone-frozen", lab.Patience)
	mustFail(t, member.Try("zone", "record", "add", origin, "new", "A", "192.0.2.81"), "frozen")
	mustContain(t, resolve(admin, "www."+origin), "192.0.2.80")
	grant("member")
	l.Wait("the grant's return", lab.Patience, func() bool { return member.Try("zone", "record", "add", origin, "new", "A", "192.0.2.81").OK() })
	waitResolves(l, admin, "new."+origin, "192.0.2.81")
	mustContain(t, admin.CLI("zone", "show", origin), ds)

	// A revoked writer's records stay, and so does its part of the serial.
	const ahead = 2026010100
	admin.CLI("policy", "apply", admin.Host.WriteFile("policy.yaml", "grants:\n  zones:\n    own.example: [admin]\n"))
	admin.CLI("zone", "create", "own.example", "--writer", "member")
	file := member.Host.WriteFile("zone", fmt.Sprintf("@ SOA ns mail %d 1 1 1 1\nwww A 192.0.2.66", ahead))
	l.Wait("the role", lab.Patience, func() bool { return member.Try("zone", "import", "own.example", file).OK() })
	serial := func() (serial uint32) {
		_, _ = fmt.Sscanf(admin.Host.Run("dig", "@127.0.0.1", "-p", "15353", "+short", "own.example", "SOA"), "%s %s %d", new(string), new(string), &serial)
		return serial
	}
	l.Wait("the writer's serial", lab.Patience, func() bool { return serial() == ahead })
	admin.CLI("revoke", "member")
	mustContain(t, resolve(admin, "www.own.example"), "192.0.2.66")
	if got := serial(); got <= ahead {
		t.Errorf("the serial is %d", got)
	}
}
