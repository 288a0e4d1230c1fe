package managed

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestInviteAdmitsWithTheAdminOffLine(t *testing.T) {
	w := newWorld(t)
	first := w.daemon("first", w.invite())
	w.join(first)
	invite := w.invite("--tag", "dev")
	w.admin.Stop()

	late := w.daemon("late", "", "--token", invite).Start()
	late.Host.WaitPing(first.IPv4(), lab.Patience)
	if got := w.lookUp(first, late); got.Name != "late" || !slices.Equal(got.Tags, []string{"dev"}) {
		t.Errorf("the newcomer is known as %+v", got)
	}
	late.Restart()
	late.Host.WaitPing(first.IPv4(), lab.Patience)

	wantFailure(t, first.Try("invite"), "this node is no admin")
	wantFailure(t, first.Try("revoke", "late"), "this node is no admin")
	w.admin.Start()
	w.waitMembership(w.admin, late, "member")
	wantText(t, w.admin.CLI("members"), "late", late.ID(), "dev", "live, admin")
}

func TestSpentInvitesAreRefusedWithTheReason(t *testing.T) {
	w := newWorld(t)
	expired, withdrawn, twice := w.invite("--expires", "1ms"), w.invite(), w.invite("--uses", "2")
	w.admin.CLI("invite", "withdraw", withdrawn)
	w.join(w.daemon("one", twice), w.daemon("two", twice))

	for reason, invite := range map[string]string{"has expired": expired, "was withdrawn": withdrawn, "is used up": twice} {
		wantRefused(t, w.daemon(strings.Fields(reason)[1], invite), "the invite "+reason)
	}
	wantText(t, w.admin.CLI("invite", "list"), "expired", "withdrawn", "used up", "2 of 2")
	if peers := w.admin.Status().Peers; len(peers) != 2 {
		t.Errorf("the admin's peers are %+v", peers)
	}
}

func TestTokenAloneGetsNothingUntilPinned(t *testing.T) {
	w := newWorld(t)
	w.admin.CLI("ledger", "put", "notes", "plan", "secret")
	holder := w.daemon("holder", w.admin.Token, "--address", "10.1.0.77/24", w.admin.Bootstrap()).Start()
	wantText(t, holder.WaitWarning("not-a-member", lab.Patience), "edgevpn members add "+holder.ID())
	holder.CLI("ledger", "put", "notes", "graffiti", "here")
	w.admin.WaitFor("a refusal", lab.Patience, func(s lab.Status) bool { return s.Counters["hello_not_admitted"] > 0 })

	if holder.Host.Ping(w.admin.IPv6()) || len(holder.Status().Peers)+len(w.admin.Status().Peers) > 0 {
		t.Error("the token's holder has met the admin")
	}
	if holder.Try("ledger", "get", "notes", "plan").OK() || w.admin.Try("ledger", "get", "notes", "graffiti").OK() {
		t.Error("the ledger has crossed")
	}
	if roster := w.get(holder, "/api/roster"); strings.Contains(roster, w.admin.ID()) {
		t.Errorf("the token's holder has learnt of members: %s", roster)
	}

	w.admin.CLI("members", "add", holder.ID(), "--tag", "guest")
	holder.Host.WaitPing(w.admin.IPv6(), lab.Patience)
	w.WaitSettled(lab.Patience, w.admin, holder)
	wantText(t, holder.CLI("ledger", "get", "notes", "plan"), "secret")
}

func TestInviteSpentOnBothSidesOfAPartition(t *testing.T) {
	w := newWorld(t)
	other := w.daemon("other", w.invite())
	w.join(other)
	invite := w.invite()
	early, late := w.daemon("early", invite), w.daemon("late", invite)
	heal := w.Internet().Partition(other.Host, late.Host)
	w.waitMembership(w.admin, early.Start(), "member")
	w.waitMembership(other, late.Start(), "member")
	w.waitMembership(late, late, "member") // or the admin's refusal could come first, and end it
	heal()

	wantText(t, w.admin.WaitWarning("invite-contested", lab.Patience), early.ID(), late.ID())
	w.waitMembership(other, early, "member")
	if got := w.lookUp(w.admin, late).Standing; got != "held" {
		t.Errorf("the later use is %q on the admin's node", got)
	}
	early.Host.WaitPing(w.admin.IPv6(), lab.Patience)

	w.admin.CLI("members", "add", late.ID())
	late.Host.WaitPing(early.IPv6(), lab.Patience)
	w.admin.WaitFor("the end of the contest", lab.Patience, func(s lab.Status) bool { return s.Warning("invite-contested") == "" })
}

func TestFirstKeyAppointsAdminsFromOffLine(t *testing.T) {
	w := newWorld(t)
	keyPath := filepath.Join(w.admin.StateFiles("roster.json")[0], "../../admin.key")
	if info, err := os.Stat(keyPath); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the admin key: %v, %v", info, err)
	}
	backup := w.admin.Host.Dir + "/backup.key"
	if err := os.Rename(keyPath, backup); err != nil {
		t.Fatal(err)
	}
	deputy := w.daemon("deputy", w.invite())
	w.join(deputy)

	w.confirm(deputy)
	wantFailure(t, w.admin.Try("admin", "add", "deputy"), "--admin-key")
	w.admin.CLI("admin", "add", "deputy", "--admin-key", backup)
	w.Wait("the appointment", promptly, func() bool { return w.lookUp(deputy, deputy).Admin })
	guest, unused := w.daemon("guest", deputy.CLI("invite")), deputy.CLI("invite")
	w.join(guest)
	wantFailure(t, deputy.Try("revoke", "admin"), "only the network's first admin key")

	w.admin.CLI("admin", "remove", "deputy", "--admin-key", backup)
	w.Wait("the dismissal", promptly, func() bool { return !w.lookUp(deputy, deputy).Admin && !w.lookUp(guest, deputy).Admin })
	wantFailure(t, deputy.Try("invite"), "this node is no admin")
	wantRefused(t, w.daemon("unused", unused), "the invite was withdrawn")
	guest.Host.WaitPing(w.admin.IPv4(), lab.Patience)
}
