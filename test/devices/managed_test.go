package devices

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const officePolicy = `
tags: {screens: [%s]}
grants:
  gateways: {hub: [phones]}
rules:
  - {from: hub, to: any, ports: 22}
  - {from: any, to: hub, ports: 23}
  - {from: tag:phones, to: db, ports: 80}
  - {from: db, to: tag:phones, ports: 81}
  - {from: tag:phones, to: screens, ports: 82}
`

func apply(d *lab.Daemon, policy string) {
	d.CLI("policy", "apply", d.Host.WriteFile("policy.yaml", policy))
}

// managedNetwork starts an admin called db, and a member called hub with these flags.
func managedNetwork(l *lab.Lab, args ...string) (db, hub *lab.Daemon) {
	db, hub = l.Host("db", l.Internet()).Daemon(), l.Host("hub", l.Internet()).Daemon(args...)
	db.Token = db.CLI("network", "create")
	hub.Token = db.Start().CLI("invite")
	hub.Start().IPv4()
	l.WaitSettled(lab.Patience, db, hub)
	db.CLI("members", "add", hub.ID(), "--name", "hub")
	return db, hub
}

func TestRulesHoldForDevicesUntilTheyAreRevoked(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	db, hub := managedNetwork(l)
	wantFailure(t, hub.Try("device", "add", "phone"), "grants.gateways")
	apply(db, fmt.Sprintf(officePolicy, ""))
	l.WaitSettled(lab.Patience, db, hub)
	p, tv := addPhone(t, l, hub, "phone"), addPhone(t, l, hub, "tv")
	waitRow(db, "phone")
	// A gateway that is no admin chose the name, so a script gives the ID.
	id := waitRow(db, "tv").ID
	l.Wait("the device among the members", lab.Patience, func() bool { return strings.Contains(db.CLI("members"), id) })
	wantFailure(t, db.Try("policy", "apply", db.Host.WriteFile("named.yaml", fmt.Sprintf(officePolicy, "tv"))), "give its ID")
	apply(db, fmt.Sprintf(officePolicy, id))
	wantText(t, db.CLI("policy", "check", id, "db:80"), "allowed by rule 3")
	if err := claim(db, tv.v4.Next().Next().Next(), id); err == nil {
		t.Error("a member has given an address to another's device")
	}
	for _, h := range []*lab.Host{db.Host, hub.Host, p.Host, tv.Host} {
		serveMirror(h, 22, 23, 80, 81, 82)
	}

	outward := wantSeenAs(t, l, call{p.Host, db.IPv4(), 80}, p.v4)
	inward := wantSeenAs(t, l, call{db.Host, p.v6, 81}, db.IPv6())
	across := wantSeenAs(t, l, call{p.Host, tv.v4, 82}, p.v4)
	wantSeenAs(t, l, call{p.Host, hub.IPv4(), 23}, p.v4)
	wantSeenAs(t, l, call{hub.Host, p.v4, 22}, hub.IPv4())
	others := wantSeenAs(t, l, call{tv.Host, db.IPv6(), 80}, tv.v6)
	wantShut(t,
		call{p.Host, db.IPv4(), 22}, call{p.Host, db.IPv6(), 22}, call{p.Host, tv.v4, 22}, // the gateway's own right
		call{db.Host, p.v4, 23}, call{tv.Host, p.v6, 23}, // the right to reach the gateway
		call{hub.Host, db.IPv4(), 80}, call{db.Host, hub.IPv4(), 81}, // the devices' rights
		call{p.Host, hub.IPv4(), 80}, call{hub.Host, p.v4, 81}, call{tv.Host, p.v4, 82}, call{db.Host, p.v4, 80})

	wantText(t, db.CLI("revoke", "phone"), "revoked phone")
	if echoes(outward, silence/2) {
		t.Error("a revoked device's connection goes on")
	}
	wantText(t, hub.WaitWarning("device-unusable", lab.Patience), "revoked")
	if echoes(inward, silence/2) || echoes(across, silence/2) || !echoes(others, lab.Patience) {
		t.Error("the revocation has not cut just that device's connections")
	}
	waitNoRow(db, "phone")
	key := p.Run("wg", "show", "wg0", "public-key")
	wantFailure(t, hub.Try("device", "add", "phone", "--public-key", key), "revoked")
	hub.CLI("device", "add", "phone")

	db.CLI("revoke", "hub")
	if echoes(others, silence) {
		t.Error("a device has outlasted its gateway")
	}
	waitNoRow(db, "tv")
}

func TestAGatewayWithoutPrivilegesKeepsItsDevicesPlacesWhileAway(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	db, hub := managedNetwork(l, "--userspace")
	apply(db, "grants: {gateways: [hub]}\nsettings: {lease: 10s}\nrules: []\n")
	l.WaitSettled(lab.Patience, db, hub)
	serveMirror(db.Host, 80)
	// The device makes its own key.
	private := db.Host.Run("wg", "genkey")
	config := hub.CLI("device", "add", "phone", "--public-key", db.Host.Run("sh", "-c", "echo "+private+" | wg pubkey"))
	p := connect(t, l, "phone", l.NAT(l.Internet(), lab.Ordinary).LAN, strings.Replace(config, "[Interface]\n", "[Interface]\nPrivateKey = "+private+"\n", 1))
	wantSeenAs(t, l, call{p.Host, db.IPv4(), 80}, p.v4)
	p.WaitPing(hub.IPv4(), lab.Patience)
	wantText(t, p.Run("dig", "+short", "db.edgevpn.internal"), db.IPv4().String())
	domain := strings.Fields(hub.CLI("ca", "status"))[1]
	wantText(t, p.Run("dig", "+short", "db."+domain), db.IPv4().String())
	for i := range 5 { // more than the entries that any member may have kept
		hub.CLI("device", "add", fmt.Sprint("spare", i))
	}
	waitRow(db, "spare4")
	db.WaitLease(hub, 10*time.Second)

	hub.Stop()
	db.WaitFor("the device to be offline", 2*lab.Patience, func(s lab.Status) bool { return row(s, "phone").ID != "" && !row(s, "phone").Live })
	wantFailure(t, db.Try("dns", "add", "phone"), "belong to")
	wantText(t, db.CLI("revoke", "spare0"), "revoked spare0")
	hub.Start()
	wantSeenAs(t, l, call{p.Host, db.IPv4(), 80}, p.v4)
	wantText(t, hub.WaitWarning("device-unusable", lab.Patience), "spare0")
}
