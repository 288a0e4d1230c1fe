package managed

import (
	"os"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/pkg/config/token"
)

func (w *world) waitToken(want string, daemons ...*lab.Daemon) {
	w.t.Helper()
	for _, d := range daemons {
		w.Wait("the new token on "+d.Host.Name, lab.Patience, func() bool { return strings.TrimSpace(d.Try("network", "token").Stdout) == want })
	}
}

func TestRotationMovesEveryMemberAndNobodyElse(t *testing.T) {
	w := newWorld(t)
	invite := w.invite("--uses", "9")
	busy, away, lost, revoked := w.daemon("busy", invite), w.daemon("away", invite), w.daemon("lost", invite), w.daemon("revoked", w.invite())
	w.join(busy, away, lost, revoked)
	away.Stop()
	lost.Stop()
	for _, file := range lost.StateFiles("peers.json") {
		_ = os.Remove(file)
	}
	w.admin.CLI("revoke", "revoked")
	w.waitPath(busy, w.admin)

	pinger := busy.Host.StartPing(w.admin.IPv4(), pingInterval)
	wantText(t, w.admin.CLI("network", "rotate"), "Invites withdrawn: 1.")
	next := w.admin.CLI("network", "token")
	w.waitToken(next, busy)
	pinger.WaitReplies(5, lab.Patience)
	if stats := pinger.Stop(); stats.Lost > 0 {
		t.Errorf("the rotation cost %d of %d pings", stats.Lost, stats.Sent)
	}
	if revoked.CLI("network", "token") == next {
		t.Error("the revoked member has the new token")
	}

	id := lost.ID()
	lost.Token = w.invite()
	busy.Restart()
	w.StartAll(away, lost)
	w.waitToken(next, busy, away, lost)
	away.Host.WaitPing(lost.IPv4(), lab.Patience)
	if lost.ID() != id {
		t.Errorf("with a fresh invite, %s became %s", id, lost.ID())
	}
	w.join(w.daemon("newcomer", w.invite()))

	stale := w.daemon("stale", invite).Start()
	stale.WaitFor("a refusal of its token", lab.Patience, func(s lab.Status) bool { return s.Counters["hello_wrong_token"] > 0 })
	if peers := stale.Status().Peers; len(peers) > 0 {
		t.Errorf("an invite from before has led to %+v", peers)
	}

	parsed, err := token.Parse([]byte(next))
	if err != nil {
		t.Fatal(err)
	}
	if strings.Contains(w.get(busy, "/api/roster")+w.get(busy, "/api/entries")+busy.Log()+w.admin.Log(), parsed.Secret()) {
		t.Error("the new token's secret is in the API or a log")
	}
}

func TestAnOpenNetworkBecomesManagedInPlace(t *testing.T) {
	t.Parallel()
	w := &world{Lab: lab.New(t), t: t, path: "direct"}
	w.admin = w.host("admin").Start()
	member, late, stranger := w.host("member").Daemon(w.admin.Bootstrap()), w.host("late").Daemon(w.admin.Bootstrap()), w.host("stranger").Daemon(w.admin.Bootstrap())
	w.join(member, late, stranger)
	stranger.CLI("ledger", "put", "notes", "left", "behind")
	member.CLI("ledger", "put", "notes", "own", "words")
	member.CLI("zone", "create", "corp.example")
	member.CLI("zone", "record", "add", "corp.example", "www", "A", "192.0.2.80")
	w.WaitSettled(lab.Patience, w.admin, member, late, stranger)
	id, address := member.ID(), member.IPv4()
	late.Stop()

	wantFailure(t, w.admin.Try("network", "convert"), "nothing was changed")
	key := w.admin.CLI("network", "convert", "--yes", "--drop", stranger.ID())
	w.WaitSettled(lab.Patience, w.admin, member)
	wantFailure(t, member.Try("network", "confirm", stranger.ID()), "heard of no conversion")
	member.CLI("network", "confirm", key)
	w.admin.Restart()
	member.Restart()
	late.Token = w.admin.CLI("network", "token")
	late.Start()

	for _, d := range []*lab.Daemon{w.admin, late} {
		d.Host.WaitPing(address, lab.Patience)
		w.waitMembership(d, member, "member")
	}
	w.WaitSettled(lab.Patience, w.admin, member, late)
	for _, d := range []*lab.Daemon{w.admin, member, late} {
		wantText(t, w.get(d, "/api/entries?bucket=notes"), "behind", "words")
		w.Wait("the zone on "+d.Host.Name, lab.Patience, func() bool { return strings.Contains(d.Try("zone", "export", "corp.example").Stdout, "192.0.2.80") })
	}
	if member.ID() != id || member.IPv4() != address {
		t.Errorf("%s at %s became %s at %s", id, address, member.ID(), member.IPv4())
	}
	if stranger.Host.Ping(w.admin.IPv6()) || w.lookUp(w.admin, stranger).ID != "" {
		t.Error("the node that was dropped is still in the network")
	}
	w.admin.CLI("network", "rotate")
	w.waitToken(w.admin.CLI("network", "token"), member, late)
	w.join(w.daemon("newcomer", w.invite()))
}
