package managed

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestPeopleReachTheirOwnDevicesAndLeaveInOneStep(t *testing.T) {
	w := newWorld(t)
	anas := w.invite("--user", "Ana@Example.com", "--tag", "staff", "--uses", "3")
	laptop, phone, desk := w.daemon("laptop", anas), w.daemon("phone", anas), w.daemon("desk", w.invite("--user", "bo@example.com"))
	w.join(laptop, phone, desk)
	w.apply(w.admin, "groups: {ops: [BO@example.com]}\nrules:\n- {from: any, to: self}\n- {from: 'group:ops', to: 'user:ana@example.com', ports: 8}\n", laptop, phone, desk)
	serveEcho(laptop.Host, ":7")
	serveEcho(laptop.Host, ":8")
	wantOpen(t, w.Lab, phone.Host, at(laptop.IPv4(), 7))
	flow := wantOpen(t, w.Lab, desk.Host, at(laptop.IPv4(), 8))
	wantShut(t, desk.Host, at(laptop.IPv4(), 7))

	wantText(t, desk.CLI("whois", at(phone.IPv6(), 4242)), "phone", phone.ID(), "ana@example.com", "staff")
	wantText(t, w.get(desk, "/api/whois/"+laptop.IPv4().String()), `"user":"ana@example.com"`)
	wantFailure(t, desk.Try("whois", "10.200.0.1"), "no member has the address")
	wantFailure(t, w.admin.Try("revoke", "user:anna@example.com"), "knows of no device")

	wantText(t, w.admin.CLI("revoke", "user:ANA@example.com"), "devices revoked: 2, open invites withdrawn: 1")
	w.Wait("the devices to be forgotten", promptly, func() bool { return w.forgot(desk, laptop) && w.forgot(desk, phone) })
	if echoes(flow, silence) {
		t.Error("a flow to a revoked device is still open")
	}
	wantRefused(t, w.daemon("tablet", anas), "the invite was withdrawn")
}

func TestExpiryCutsOpenFlows(t *testing.T) {
	w := newWorld(t)
	contractor, partner := w.daemon("contractor", w.invite("--until", "1h")), w.daemon("partner", w.invite())
	w.join(contractor, partner)
	wantText(t, contractor.WaitWarning("membership-expiring", promptly), "--until")
	w.admin.WaitWarning("members-expiring", promptly)
	serveEcho(w.admin.Host, ":7")
	member, rule := wantOpen(t, w.Lab, contractor.Host, at(w.admin.IPv4(), 7)), wantOpen(t, w.Lab, partner.Host, at(w.admin.IPv4(), 7))

	end := time.Now().Add(5 * time.Second).Format(time.RFC3339)
	w.admin.CLI("members", "add", contractor.ID(), "--until", end)
	w.apply(w.admin, fmt.Sprintf("rules:\n- {from: %s, to: any}\n- {from: %s, to: any, expires: '%s'}\n", contractor.ID(), partner.ID(), end), partner)
	partner.WaitWarning("rule-expiring", promptly)
	if !echoes(member, silence) || !echoes(rule, silence) {
		t.Error("a flow is cut early")
	}
	w.waitMembership(w.admin, contractor, "expired")
	if echoes(member, silence/2) || echoes(rule, silence/2) {
		t.Error("a flow outlasts its expiry")
	}
	contractor.WaitWarning("membership-expired", promptly)
	wantFailure(t, w.admin.Try("members", "add", contractor.ID()), "give --until")
	w.admin.CLI("members", "add", contractor.ID(), "--until", "never")
	wantOpen(t, w.Lab, contractor.Host, at(w.admin.IPv4(), 7))
}

func TestRunnersVanish(t *testing.T) {
	w := newWorld(t)
	w.apply(w.admin, "settings: {lease: 10s}\n")
	invite := w.invite("--ephemeral", "--uses", "100", "--tag", "ci")
	done, busy, bad := w.daemon("done", invite), w.daemon("busy", invite), w.daemon("bad", invite)
	w.join(done, busy, bad)
	for _, d := range []*lab.Daemon{w.admin, busy} {
		d.WaitLease(done, 10*time.Second)
	}
	done.Kill()
	wantText(t, w.admin.CLI("revoke", bad.ID()), "stays open")
	next := w.daemon("next", invite).Start()
	w.waitMembership(w.admin, next, "member")

	w.admin.Stop() // no admin has to see to it
	w.Wait("the runner to vanish", lab.Patience, func() bool { return w.forgot(busy, done) && !strings.Contains(w.get(busy, "/api/roster"), done.ID()) })
	w.admin.Start()
	busy.Host.WaitPing(w.admin.IPv4(), lab.Patience)
	w.Wait("the admin to forget it", lab.Patience, func() bool { return w.forgot(w.admin, done) && w.lookUp(w.admin, done).ID == "" })
	wantText(t, w.admin.CLI("invite", "list"), "open, ephemeral", "4 of 100")
}

func TestAMachineIsRenamedAndRebuilt(t *testing.T) {
	w := newWorld(t)
	old := w.daemon("ip-10", w.invite("--tag", "web", "--user", "ana@example.com"))
	w.join(old)
	address := old.IPv4()
	wantFailure(t, w.admin.Try("members", "rename", old.ID(), "admin"), "rename that member first")
	w.admin.CLI("members", "rename", old.ID(), "WWW")
	w.Wait("the new name", promptly, func() bool {
		names := w.get(w.admin, "/api/ledger/names")
		return strings.Contains(names, `"www"`) && !strings.Contains(names+w.get(w.admin, "/api/machines")+w.admin.CLI("status"), "ip-10")
	})
	w.apply(w.admin, "tags: {prod: [www]}\nrules:\n- {from: admin, to: www, ports: 7}\n", old)

	rebuilt := w.daemon("rebuilt", w.invite("--replace", "www")).Start()
	serveEcho(rebuilt.Host, ":7")
	wantOpen(t, w.Lab, w.admin.Host, at(address, 7))
	w.Wait("the name to pass on", promptly, func() bool { return strings.Contains(w.get(w.admin, "/api/ledger/names"), rebuilt.ID()) })
	wantText(t, w.admin.CLI("whois", address.String()), "www\n", rebuilt.ID(), "ana@example.com", "prod, web")
	wantText(t, w.admin.CLI("policy", "check", "admin", "www:7"), "allowed")
	old.WaitWarning("replaced", lab.Patience)
}
