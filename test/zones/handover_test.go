package zones

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// newManagedWorld starts an admin, and members with these names. All serve zones on port 53.
func newManagedWorld(t *testing.T, names ...string) *world {
	t.Parallel()
	w := &world{Lab: lab.New(t), t: t}
	w.Require("dig", "delv", "nsupdate", "dnssec-verify")
	w.client = w.Host("client", w.Internet())
	admin := w.Host("admin", w.Internet()).Daemon("--zone-listen", ":53")
	created := admin.Try("network", "create")
	admin.Token, w.recovery = strings.TrimSpace(created.Stdout), created.Stderr
	admin.Start()
	w.nodes = []*lab.Daemon{admin}
	for _, name := range names {
		w.join(admin.CLI("invite"), name)
	}
	w.WaitSettled(lab.Patience, w.nodes...)
	return w
}

func (w *world) join(invite, name string) *lab.Daemon {
	d := w.Host(name, w.Internet()).Daemon("--zone-listen", ":53")
	d.Token = invite
	d.Start()
	w.nodes = append(w.nodes, d)
	return d
}

// grant lets only this member own the zone.
func (w *world) grant(on, to *lab.Daemon) {
	file := on.Host.WriteFile("policy.yaml", fmt.Sprintf("grants:\n  zones:\n    %s: [%s]\n", origin, to.ID()))
	on.CLI("policy", "apply", file)
	w.WaitSettled(lab.Patience, w.nodes...)
}

// found has a member create the zone with a record at www, sign it and make a TSIG key. It returns the DS record.
func (w *world) found(owner *lab.Daemon) string {
	w.owner = owner
	owner.CLI("zone", "create", origin)
	owner.CLI("zone", "record", "add", origin, "www", "A", "192.0.2.80")
	w.keyFile = w.client.WriteFile("acme.key", owner.CLI("zone", "key", "add", origin, "acme"))
	return owner.CLI("zone", "sign", origin)
}

// validation returns what delv makes of a name, if it trusts only this DS record.
func (w *world) validation(d *lab.Daemon, record, name string) string {
	ds := strings.Fields(record)
	anchor := w.client.WriteFile("anchor", fmt.Sprintf("trust-anchors { %s static-ds %s %q; };\n", ds[0], strings.Join(ds[4:7], " "), ds[7]))
	result := w.client.Try("delv", at(d), "-a", anchor, "+root="+origin, name+"."+origin)
	return result.Stdout + result.Stderr
}

func (w *world) mustValidate(ds string, servers ...*lab.Daemon) {
	w.t.Helper()
	for _, d := range servers {
		mustContain(w.t, w.validation(d, ds, "www"), "fully validated", "192.0.2.80")
		mustContain(w.t, w.validation(d, ds, "absent"), "fully validated", "nxdomain")
	}
}

// newDS returns the DS record that a command's output asks the operator to give the parent.
func (w *world) newDS(output string) string {
	w.t.Helper()
	_, rest, found := strings.Cut(output, "new key")
	if !found {
		w.t.Fatalf("no new DS record in:\n%s", output)
	}
	ds, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(ds)
}

// finishRollover checks that a validator may hold either DS record, and then retires the old key.
func (w *world) finishRollover(old, fresh string, servers ...*lab.Daemon) {
	w.t.Helper()
	// The old TSIG key is dead, and its replacement gets a zone that BIND finds whole.
	mustContain(w.t, w.dig(w.owner, "-k", w.keyFile, origin, "AXFR"), "Transfer failed")
	mustContain(w.t, w.owner.WaitWarning("zone-keys", lab.Patience), origin)
	w.keyFile = w.client.WriteFile("new.key", w.owner.CLI("zone", "key", "add", origin, "acme"))
	w.converge()
	w.mustValidate(old, servers...)
	w.mustValidate(fresh, servers...)
	during := w.transfer(w.owner)
	mustContain(w.t, w.client.Run("dnssec-verify", "-z", "-o", origin, w.client.WriteFile("during", during)), "KSKs: 2 active")

	mustFail(w.t, w.owner.Try("zone", "rollover", "finish", origin), "only the old key has signed")
	w.owner.CLI("zone", "rollover", "finish", origin, "--force")
	w.converge()
	w.mustValidate(fresh, servers...)
	if result := w.validation(w.owner, old, "www"); strings.Contains(result, "fully validated") {
		w.t.Errorf("the old key still signs:\n%s", result)
	}
	after := w.transfer(w.owner)
	mustContain(w.t, w.client.Run("dnssec-verify", "-z", "-o", origin, w.client.WriteFile("after", after)), "KSKs: 1 active")

	// A resolver may have cached the records from the rollover, and get the keys from after it.
	isKeys := func(line string) bool {
		return slices.Contains(strings.Fields(line), "DNSKEY") && !strings.Contains(line, "NSEC")
	}
	mixed := slices.Concat(
		slices.DeleteFunc(slices.Collect(strings.Lines(during)), isKeys),
		slices.DeleteFunc(slices.Collect(strings.Lines(after)), func(line string) bool { return !isKeys(line) }))
	w.client.Run("dnssec-verify", "-z", "-o", origin, w.client.WriteFile("mixed", strings.Join(mixed, "")))
}

func TestAZoneOutlastsItsOwner(t *testing.T) {
	w := newManagedWorld(t, "owner", "server")
	admin, owner, server := w.nodes[0], w.nodes[1], w.nodes[2]
	w.grant(admin, owner)
	old := w.found(owner)
	owner.CLI("zone", "writer", "add", origin, server.ID())
	owner.CLI("zone", "server", "add", origin, server.ID())
	w.converge()

	mustContain(t, admin.Try("revoke", owner.ID()).Stderr, "zone handover "+origin)
	w.nodes, w.owner = []*lab.Daemon{admin, server}, server
	w.converge()
	w.mustValidate(old, admin, server)
	mustFail(t, w.nsupdate(server, "update add evil."+origin+" 60 A 192.0.2.66", "-k", w.keyFile), "REFUSED")
	mustContain(t, admin.WaitWarning("zone-frozen", lab.Patience), origin)
	server.CLI("zone", "record", "add", origin, "since", "A", "192.0.2.81")

	// A newcomer gets it from a member that has restarted, while the admin is away.
	invite := admin.CLI("invite")
	w.converge()
	admin.Stop()
	server.Restart()
	w.nodes = []*lab.Daemon{server}
	heir := w.join(invite, "heir")
	w.converge()
	w.mustValidate(old, server)
	mustContain(t, w.dig(heir, "www."+origin), "192.0.2.80")

	w.nodes = append(w.nodes, admin.Start())
	w.converge()
	mustFail(t, heir.Try("zone", "handover", origin, heir.ID()), "no admin")
	mustFail(t, admin.Try("zone", "handover", origin, heir.ID()), "grants.zones")
	w.grant(admin, heir)
	mustFail(t, heir.Try("zone", "create", origin), "frozen")
	fresh := w.newDS(admin.CLI("zone", "handover", origin, heir.ID()))
	w.owner = heir
	w.finishRollover(old, fresh, heir, server)
	mustContain(t, w.dig(heir, "since."+origin), "192.0.2.81")
}

// The first machine is the only admin, and the zone's owner and only server. Its first admin key goes with it.
func TestASignedZoneOutlastsTheTheftOfTheFirstMachine(t *testing.T) {
	w := newManagedWorld(t, "heir", "other")
	stolen, heir, other := w.nodes[0], w.nodes[1], w.nodes[2]
	w.grant(stolen, stolen)
	old := w.found(stolen)
	w.converge()
	stolen.Kill()
	w.nodes, w.owner = w.nodes[1:], heir

	secret := heir.Host.WriteFile("secret", w.recovery)
	heir.CLI("admin", "recover", "--recovery-file", secret, "--yes", stolen.ID())
	w.converge()
	mustContain(t, w.dig(other, "www."+origin), "192.0.2.80")
	w.grant(heir, heir)
	mustFail(t, heir.Try("zone", "handover", origin, heir.ID()), "--recovery-file")
	fresh := w.newDS(heir.CLI("zone", "handover", origin, heir.ID(), "--recovery-file", secret))
	w.mustValidate(old, heir)
	w.mustValidate(fresh, heir)
}

func TestAnOwnerHandsItsZoneOverInAnOpenNetwork(t *testing.T) {
	w := newWorld(t)
	former, heir, server := w.nodes[0], w.nodes[1], w.nodes[2]
	former.CLI("zone", "server", "add", origin, server.ID())
	w.keyFile = w.client.WriteFile("acme.key", former.CLI("zone", "key", "add", origin, "acme"))
	old := former.CLI("zone", "sign", origin)
	w.converge()
	mustFail(t, heir.Try("zone", "accept", origin), "not offered")
	mustFail(t, heir.Try("zone", "handover", origin, heir.ID()), "only the owner")
	mustContain(t, former.CLI("zone", "handover", origin, "node1"), "zone accept")
	w.converge()
	fresh := w.newDS(heir.CLI("zone", "accept", origin))
	w.owner = heir
	w.finishRollover(old, fresh, heir, server)
	mustFail(t, former.Try("zone", "record", "add", origin, "evil", "A", "192.0.2.66"), "no writer")
}
