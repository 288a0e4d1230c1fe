package services

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const lease = 10 * time.Second

func TestAnEntryIsItsOwnersUntilThatDies(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, lan := newSite(t, l), l.LAN()
	ttl := fmt.Sprint("--ownership-ttl=", lease.Seconds())
	user := l.Host("user", lan).Daemon(ttl)
	owner, rival := l.Host("owner", lan).Daemon(ttl, "--egress", "--name=office"), l.Host("rival", lan).Daemon(ttl, "--egress", "--name=office")
	ownerExit, rivalExit := web.admit(owner.Host), web.admit(rival.Host)
	offer := func(h *lab.Host, name string) []*lab.Daemon {
		return []*lab.Daemon{h.Daemon("service-add", name, target).Launch(), h.Daemon("file-send", name, h.WriteFile(name, h.Name)).Launch()}
	}
	servedBy := func(h *lab.Host, exit string) func() bool {
		return func() bool {
			if !answers(t, user.Host, h)() || !web.sees(user.Host, exit)() {
				return false
			}
			return user.Try("file-receive", "--wait=0s", "shared", "copy").OK() && user.Host.Run("cat", "copy") == h.Name
		}
	}
	serveTCP(owner.Host)
	serveTCP(rival.Host)

	l.StartAll(user, owner)
	for _, d := range append(offer(owner.Host, "shared"), offer(owner.Host, "orphan")...) {
		atWork(d)
	}
	launch(user.Host, "service-connect", "shared", local)
	launch(user.Host, "proxy", "--exit", "office")
	orphan := launch(user.Host, "service-connect", "orphan", "9001")
	launch(user.Host, "proxy", "--exit", owner.ID(), "--listen", "9002")
	l.Wait("the owner to serve", lab.Patience, servedBy(owner.Host, ownerExit))

	rival.Start()
	l.WaitSettled(lab.Patience, user, owner, rival)
	for _, d := range offer(rival.Host, "shared") {
		d.WaitLog("a live member holds this name", lab.Patience)
	}
	forged := fmt.Sprintf(`{"PeerID":%q,"Name":"shared"}`, rival.ID())
	for _, entry := range [][3]string{{"services", "shared", forged}, {"files", "shared", forged}, {"egress", owner.ID(), `"ok"`}} {
		for _, args := range [][]string{{"ledger", "put", entry[0], entry[1], entry[2]}, {"ledger", "delete", entry[0], entry[1]}} {
			if r := rival.Try(args...); r.Code != 1 {
				t.Errorf("%q by another member: %v", args, r)
			}
		}
	}
	l.Always("the owner serves", time.Second, servedBy(owner.Host, ownerExit))

	owner.Kill()
	const slack = 3 * time.Second
	user.WaitFor("the owner's lease to end", lease+slack, func(s lab.Status) bool { return !s.Peer(owner.ID()).Live })
	// Each of these would say "does not answer" if it still dialled the owner.
	gone := func(text string) bool {
		return strings.Contains(text, "no longer alive") || strings.Contains(text, "no member offers")
	}
	before := len(orphan.Log())
	if _, err := ask(t, user.Host, "127.0.0.1:9001", ""); err == nil || !gone(orphan.Log()[before:]) {
		t.Errorf("a dead owner's service: %v", err)
	}
	if r := user.Try("file-receive", "--wait=0s", "orphan", "copy"); r.Code != 1 || !gone(r.Stderr) {
		t.Errorf("a dead owner's file: %v", r)
	}
	if r := web.curl(user.Host, "http://127.0.0.1:9002", "http://site.test/"); !strings.Contains(r.Stdout, "no live exit") {
		t.Errorf("a dead exit: %v", r)
	}
	// It is called office too, but gets the traffic only once it holds that name.
	if r := web.curl(user.Host, "http://127.0.0.1:8080", "http://site.test/"); !strings.Contains(r.Stdout, rival.ID()+" calls itself") {
		t.Errorf("a namesake of a dead exit: %v", r)
	}
	rival.WaitFor("the name to fall free", lab.Patience, func(s lab.Status) bool { return strings.Contains(s.Warning("name-taken"), "free now") })
	rival.CLI("ledger", "release", "names", "office-"+strings.ToLower(rival.ID()[len(rival.ID())-6:]))
	l.Wait("the other member to take over", lab.Patience, servedBy(rival.Host, rivalExit))
}

func TestOddTextIsRefusedOrStaysText(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	a, b := pair(l)
	wantPlain := func(text string) {
		t.Helper()
		if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' && r != '\n' && r != '\t' || r == '\u202e' }) {
			t.Errorf("not plain text: %q", text)
		}
	}
	const odd = "a \"b' $(c) \x1b[2J\né\u202e"
	for _, name := range []string{odd, "../up", "a/b", `a\b`, `"`, "é", "a\tb", strings.Repeat("n", 200)} {
		for _, args := range [][]string{{"service-add", name, target}, {"service-connect", name, local}, {"file-send", name, "x"}, {"file-receive", name, "."}} {
			r := a.Try(args...)
			wantFailure(t, r, "name")
			wantPlain(r.Stderr)
		}
	}
	for reason, args := range map[string][]string{
		"is not an address": {"service-add", "web", odd + ":80"},
		"no such file":      {"file-send", "f", odd + "absent"},
		"--egress-allow":    {"start", "--egress", "--egress-allow", odd},
		"too few arguments": {"service-connect", "web"},
	} {
		r := a.Try(args...)
		wantFailure(t, r, reason)
		wantPlain(r.Stderr)
	}

	// Paths are the user's own, and can hold anything.
	a.Host.WriteFile(odd, "content")
	send := launch(a.Host, "file-send", "Report_v1.2+final@a", odd)
	r := b.Try("file-receive", "Report_v1.2+final@a", odd)
	wantFile(t, b.Host, odd, "content")
	wantPlain(r.Stderr + send.Log() + b.CLI("status"))
}
