package managed

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestWhatHappenedIsOnEveryMember(t *testing.T) {
	w := newWorld(t)
	db, dev, gone := w.daemon("db", w.invite("--tag", "db")), w.daemon("dev", w.invite("--tag", "dev")), w.daemon("gone", w.invite())
	flows := filepath.Join(db.Host.Dir, "flows")
	db.Args = append(db.Args, "--flow-log", flows)
	w.join(db, dev, gone)
	w.admin.CLI("members", "add", dev.ID(), "--tag", "dev", "--tag", "oncall")
	w.admin.CLI("revoke", "gone")
	const first, second = "rules: [{from: 'tag:dev', to: 'tag:db', ports: 5000-5432/tcp}]\n", "rules: [{from: 'tag:dev', to: ['tag:db', 'tag:dbs'], ports: [22/tcp, 5432/tcp]}]\n"
	w.apply(w.admin, first, db)

	next := w.admin.Host.WriteFile("next.yaml", second)
	diff := regexp.MustCompile(` +`).ReplaceAllString(w.admin.CLI("policy", "diff", next), " ")
	wantText(t, diff, "-"+first+"+"+second, "gained dev db 22/tcp\nlost dev db 5000-5431/tcp")
	w.apply(w.admin, second, db)
	wantText(t, w.admin.CLI("policy", "rollback"), "applied version 1 again, as version 3", "5000-5431/tcp")
	w.Wait("the rollback on db", promptly, func() bool { return db.CLI("policy", "show")+"\n" == first })
	wantText(t, db.CLI("policy", "show", "--version", "2"), "22/tcp")

	serveEcho(db.Host, ":5432")
	wantOpen(t, w.Lab, dev.Host, fmt.Sprint(db.IPv4(), ":5432"))
	dialEcho(dev.Host, fmt.Sprint(db.IPv4(), ":22"), 3*silence/2) // long enough for a second SYN
	logged, _ := os.ReadFile(flows)
	for _, want := range []string{`"accepted","from":\{[^}]*"dev"\},"to":\{[^}]*"db"\},"target":"5432/tcp"`, `"denied","from":\{[^}]*"dev"\}.*"22/tcp"`} {
		if n := len(regexp.MustCompile(want).FindAll(logged, -1)); n == 0 || n > 1 && strings.Contains(want, "denied") {
			t.Errorf("%s is %d times in the flow log:\n%s", want, n, logged)
		}
	}

	// A machine with no daemon checks against the real tags.
	ci := w.host("ci").Daemon()
	roster, file := ci.Host.WriteFile("roster.json", "\ufeff"+db.CLI("policy", "roster")), ci.Host.WriteFile("policy.yaml", second+"tests: [{from: dev, allow: 'db:22'}]\n")
	if r := ci.Try("policy", "check", file, "--roster", roster); r.Code != 0 || !strings.Contains(r.Stderr, "no member has tag:dbs") || strings.Contains(r.Stderr, "tag:dev") {
		t.Errorf("with the roster: %v", r)
	}
	wantFailure(t, ci.Try("policy", "check", file), "test failed")

	late := w.daemon("late", w.invite())
	w.join(late)
	var events []struct {
		Action, Detail string
		By, Member     struct{ Name string }
	}
	if err := json.Unmarshal([]byte(late.CLI("audit", "--json")), &events); err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, e := range events {
		lines = append(lines, fmt.Sprint(e.By.Name, " ", e.Action, " ", e.Member.Name, " ", e.Detail))
	}
	for _, want := range []string{"admin invite .*tags db", "gone join  invite", "admin set dev tags dev,oncall", "admin revoke gone", "admin policy  version 1", "admin policy  version 2"} {
		if !slices.ContainsFunc(lines, regexp.MustCompile(want).MatchString) {
			t.Errorf("%q is not among:\n%s", want, strings.Join(lines, "\n"))
		}
	}
	wantText(t, late.CLI("policy", "history"), "replaced; this node lacks its text", "in force")
	wantFailure(t, late.Try("policy", "rollback", "3"), "this node is no admin")
}
