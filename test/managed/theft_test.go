package managed

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const sshOnly = "rules:\n  - {from: any, to: any, ports: 22}\n"

func keyFile(d *lab.Daemon) string {
	return filepath.Join(d.StateFiles("roster.json")[0], "../../admin.key")
}

// takeKey moves the first admin key off its machine, as the admin is told to.
func (w *world) takeKey() string {
	w.t.Helper()
	backup := w.admin.Host.Dir + "/backup.key"
	if err := os.Rename(keyFile(w.admin), backup); err != nil {
		w.t.Fatal(err)
	}
	return backup
}

// moment returns a time that lies strictly between all that has happened and all that will.
func (w *world) moment() string {
	at := time.Now().Add(time.Millisecond)
	w.Wait("the clock", lab.Patience, func() bool { return time.Now().After(at) })
	return at.Format(time.RFC3339Nano)
}

// wantWorking waits until the members agree, are ready and reach each other, and have shut the others out.
func (w *world) wantWorking(members []*lab.Daemon, out ...*lab.Daemon) {
	w.t.Helper()
	w.WaitSettled(lab.Patience, members...)
	for i, d := range members {
		d.Host.WaitPing(members[(i+1)%len(members)].IPv4(), lab.Patience)
		d.CLI("health")
		for _, other := range out {
			if known := w.lookUp(d, other); known.Admin || known.Standing == "member" {
				w.t.Errorf("%s knows %s as %+v", d.Host.Name, other.Host.Name, known)
			}
		}
	}
}

func wantRow(t *testing.T, table string, d *lab.Daemon, outcome string) {
	t.Helper()
	if !regexp.MustCompile(d.ID() + `.*  ` + outcome).MatchString(table) {
		t.Errorf("nothing says that %s %s:\n%s", d.Host.Name, outcome, table)
	}
}

func TestUndoOfTheFirstAdminLeavesTheOthersWorking(t *testing.T) {
	w := newWorld(t)
	m1, key, invite := w.admin, w.takeKey(), w.invite("--uses", "2")
	m2, m3 := w.daemon("m2", invite), w.daemon("m3", invite)
	w.join(m2, m3)
	w.apply(m1, pingOnly, m2, m3)
	m1.Stop()

	m2.CLI("admin", "remove", "--undo", "admin", "--admin-key", key)
	w.waitMembership(m3, m1, "revoked")
	w.wantWorking([]*lab.Daemon{m2, m3}, m1)
	wantText(t, m3.CLI("policy", "show")+"\n", pingOnly)

	m1.Start().WaitWarning("revoked", lab.Patience)
	if m1.Host.Ping(m3.IPv6()) {
		t.Error("the stolen machine gets through")
	}
}

func TestUndoSinceVoidsWhatTheThiefDid(t *testing.T) {
	w := newWorld(t)
	thief, key, invite := w.admin, w.takeKey(), w.invite("--uses", "9")
	desk, peer, sleeper := w.daemon("desk", invite), w.daemon("peer", invite), w.daemon("sleeper", invite)
	w.join(desk, peer, sleeper)
	w.apply(thief, pingOnly, desk, peer, sleeper)
	sleeper.Stop()

	since := w.moment()
	friend, accomplice := w.daemon("friend", invite), w.daemon("accomplice", w.invite("--tag", "ops"))
	w.join(friend, accomplice)
	w.apply(thief, sshOnly, desk, peer)
	thief.CLI("revoke", sleeper.ID())
	thief.CLI("revoke", desk.ID())
	w.waitMembership(peer, desk, "revoked")
	desk.WaitWarning("revoked", lab.Patience)
	desk.Restart()

	undo := []string{"admin", "remove", "--undo", thief.ID(), "--admin-key", key}
	wantRow(t, desk.CLI(append(undo, "--dry-run", "--since", since)...), friend, "is removed")
	wantFailure(t, desk.Try(append(undo, "--since", since, "--keep", "friend")...), "give --keep its peer ID")
	wantFailure(t, desk.Try(undo...), "would come back") // the sleeper, whom an honest admin may have revoked
	refusing := atConsole(t, desk, undo...)
	if refusing.answer("Go ahead?", "no"); refusing.cmd.Wait() == nil || !w.lookUp(desk, thief).Admin {
		t.Fatal("a no, or a dry run, has changed something")
	}

	console := atConsole(t, desk, undo...)
	wantRow(t, console.answer("Go ahead?", "since "+since), accomplice, "stays")
	wantRow(t, console.answer("Go ahead?", "keep friend"), friend, "is removed")
	table := console.answer("Go ahead?", "yes")
	for d, outcome := range map[*lab.Daemon]string{thief: "is revoked", accomplice: "is removed", friend: "stays", desk: "comes back", sleeper: "comes back"} {
		wantRow(t, table, d, outcome)
	}
	if err := console.cmd.Wait(); err != nil {
		t.Fatal(err)
	}
	sleeper.Start()
	w.wantWorking([]*lab.Daemon{desk, peer, friend, sleeper}, thief, accomplice)
	wantText(t, friend.CLI("policy", "show")+"\n", pingOnly)
}

func TestDecisionSpreadsThoughItVoidsItsCarrier(t *testing.T) {
	w := newWorld(t)
	key, since := w.takeKey(), w.moment()
	carrier := w.daemon("carrier", w.invite())
	w.join(carrier)
	other := w.daemon("other", w.invite())
	w.join(other)
	w.WaitSettled(lab.Patience, carrier, other)
	w.admin.Stop()

	carrier.CLI("admin", "remove", "--undo", "admin", "--admin-key", key, "--since", since, "--drop", "carrier")
	w.waitMembership(other, w.admin, "revoked")
	wantText(t, other.WaitWarning("admission-void", lab.Patience), "members add "+other.ID())
	other.CLI("members", "add", other.ID(), "--admin-key", key)
	w.Wait("the member to be back", lab.Patience, func() bool { return other.Try("health").OK() })
}

func TestRecoverySecretReplacesTheFirstKey(t *testing.T) {
	t.Parallel()
	w := &world{Lab: lab.New(t), t: t, path: "direct"}
	w.admin = w.host("admin").Daemon()
	created := w.admin.Try("network", "create")
	secret := regexp.MustCompile(`(\w{5}-){7}\w{5}`).FindString(created.Stderr)
	if w.admin.Token = strings.TrimSpace(created.Stdout); secret == "" || strings.ContainsAny(w.admin.Token, " \n-") {
		t.Fatalf("network create: %v", created)
	}
	thief := w.admin.Start()
	invite := w.invite("--uses", "3")
	desk, peer, sleeper := w.daemon("desk", invite), w.daemon("peer", invite), w.daemon("sleeper", invite)
	w.join(desk, peer, sleeper)
	w.apply(thief, pingOnly, desk, peer, sleeper)
	sleeper.Stop()

	since := w.moment()
	accomplice := w.daemon("accomplice", w.invite())
	w.join(accomplice)
	thief.CLI("admin", "add", accomplice.ID())
	w.apply(thief, sshOnly, desk, peer)
	wantFailure(t, thief.Try("network", "recovery"), "handed out only once")
	for _, d := range []*lab.Daemon{sleeper, peer, desk} {
		thief.CLI("revoke", d.ID())
	}
	desk.WaitWarning("revoked", lab.Patience)

	file := desk.Host.WriteFile("secret.txt", created.Stderr)
	wantFailure(t, desk.Try("admin", "recover", secret), "does not go on the command line")
	wantFailure(t, desk.Try("admin", "recover", "--recovery-file", file), "--since")
	desk.CLI("admin", "recover", "admin", "--since", since, "--recovery-file", file)
	sleeper.Start()
	w.wantWorking([]*lab.Daemon{desk, peer, sleeper}, thief, accomplice)
	wantText(t, peer.CLI("policy", "show")+"\n", pingOnly)
	wantFailure(t, peer.Try("admin", "add", peer.ID(), "--admin-key", keyFile(thief)), "has been replaced")
	peer.CLI("admin", "add", peer.ID(), "--admin-key", keyFile(desk))
	newcomer := w.daemon("newcomer", peer.CLI("invite")).Start()
	all := []*lab.Daemon{desk, peer, sleeper, newcomer}
	w.wantWorking(all, thief, accomplice)

	// The new key is lost in its turn.
	console := atConsole(t, newcomer, "admin", "recover", "--since", "now")
	console.answer("Recovery secret", secret[1:])
	wantText(t, console.answer("Recovery secret", strings.ToLower(secret)), "all eight groups")
	console.answer("Go ahead?", "yes")
	if err := console.cmd.Wait(); err != nil {
		t.Fatal(err)
	}
	w.Wait("the second replacement", lab.Patience, func() bool { return w.lookUp(desk, newcomer).Admin && !w.lookUp(desk, desk).Admin })
	desk.Restart()
	w.wantWorking(all, thief, accomplice)
	wantFailure(t, desk.Try("admin", "add", desk.ID()), "has been replaced")
	for _, d := range append(all, thief) {
		wantNowhere(t, d, secret)
	}

	// With every member gone, the latest key alone starts the network afresh.
	heir := w.daemon("heir", thief.Token)
	folder := filepath.Join(heir.StateDir, filepath.Base(filepath.Dir(keyFile(newcomer))))
	if err := errors.Join(os.MkdirAll(folder, 0o700), os.Rename(keyFile(newcomer), folder+"/admin.key")); err != nil {
		t.Fatal(err)
	}
	heir.Start().CLI("invite")
}

// wantNowhere looks for a secret in a node's log and files.
func wantNowhere(t *testing.T, d *lab.Daemon, secret string) {
	t.Helper()
	kept := d.Log()
	err := filepath.WalkDir(d.StateDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			text, _ := os.ReadFile(path) // a temporary file may be gone
			kept += string(text)
		}
		return err
	})
	if err != nil || strings.Contains(strings.ReplaceAll(kept, "-", ""), strings.ReplaceAll(secret, "-", "")) {
		t.Errorf("%s has the recovery secret, or cannot be searched: %v", d.Host.Name, err)
	}
}
