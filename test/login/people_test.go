package login_test

import (
	"bufio"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// login runs the command on d. browse gets the address that it prints, and returns what to paste. The result is all that follows.
func (w *world) login(d *lab.Daemon, account string, browse func(address string) (paste string)) (output string, succeeded bool) {
	w.t.Helper()
	cmd := d.Host.Command(w.Binary(), "login", "--state-dir", d.StateDir)
	cmd.Env = append(cmd.Env, d.Env...)
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		w.t.Fatal(err)
	}
	for lines := bufio.NewScanner(out); lines.Scan(); output += lines.Text() + "\n" {
		if strings.HasPrefix(lines.Text(), w.url) {
			_, _ = io.WriteString(in, browse(lines.Text()+"&login_hint="+url.QueryEscape(account))+"\r\n")
		}
	}
	return output, cmd.Wait() == nil
}

// chromium is a browser on the machine that signs in.
func (w *world) chromium(d *lab.Daemon) func(string) string {
	d.IPv4() // Chromium gives up on a page if the host gains an address meanwhile
	return func(address string) string {
		page := d.Host.Run("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--ignore-certificate-errors", "--disable-background-networking",
			"--user-data-dir="+filepath.Join(d.Host.Dir, "browser"), "--dump-dom", address)
		if !strings.Contains(page, "You are signed in") {
			w.t.Fatalf("the browser shows %.500q", page)
		}
		return ""
	}
}

// elsewhere is a browser on another machine, where the last address does not load.
func (w *world) elsewhere(address string) string {
	return w.issuer.Try("curl", "--silent", "--location", "--cookie", "", "--cacert", w.certificate, "--output", "/dev/null", "--write-out", "%{url_effective}", address).Stdout
}

func (w *world) wantLogin(d *lab.Daemon, account string, browse func(string) string, want string) {
	w.t.Helper()
	if output, succeeded := w.login(d, account, browse); !regexp.MustCompile(want).MatchString(output) || succeeded != strings.HasPrefix(want, "signed in") {
		w.t.Fatalf("%s on %s: want %q, got:\n%s", account, d.Host.Name, want, output)
	}
}

func TestPeopleSignInWithEveryAdminOffLine(t *testing.T) {
	w := newWorld(t)
	w.Require("chromium", "curl")
	w.startProvider()
	w.apply(fmt.Sprintf(`
login:
  issuer: %s
  client: edgevpn
  scopes: groups
  admit:
    - {domains: Example.com, tags: staff}
    - {groups: "Operations, Berlin", tags: ops}
`, w.url))
	server := w.daemon("server", w.admin.CLI("invite")).Start()
	server.Host.WaitPing(w.admin.IPv4(), lab.Patience)
	token := w.admin.CLI("network", "token")
	w.admin.Stop()

	laptop := w.daemon("laptop", token, server.Bootstrap()).Start()
	if advice := laptop.WaitWarning("not-a-member", lab.Patience); !strings.Contains(advice, "edgevpn login") {
		t.Errorf("before a sign-in, status says %q", advice)
	}
	w.wantLogin(laptop, "staff@example.org", w.elsewhere, "does not admit the account")
	w.wantLogin(laptop, "Staff@example.com", w.chromium(laptop), "signed in as staff@example.com until .*; tags: staff\n")
	laptop.Host.WaitPing(server.IPv4(), lab.Patience)

	// This one meets only a member that has itself signed in, and so must ask the issuer too.
	server.Stop()
	headless := w.daemon("headless", token, laptop.Bootstrap()).Start()
	w.wantLogin(headless, "ops@example.com", w.elsewhere, "signed in as ops@example.com until .*; tags: ops, staff\n")
	headless.Host.WaitPing(laptop.IPv4(), lab.Patience)
	headless.Restart()
	headless.Host.WaitPing(laptop.IPv4(), lab.Patience)
	w.wantLogin(laptop, "staff@example.com", w.elsewhere, "signed in as staff@example.com")

	w.StartAll(server, w.admin)
	w.admin.Host.WaitPing(headless.IPv4(), lab.Patience)
	if trail := w.admin.CLI("audit"); !strings.Contains(trail, "ops@example.com at "+w.url) {
		t.Errorf("the audit trail is:\n%s", trail)
	}
	if notes := w.admin.Try("policy", "check", w.admin.Host.WriteFile("closed.yaml", "rules: []")).Stderr; !strings.Contains(notes, "would put out headless") || strings.Contains(notes, "server") {
		t.Errorf("of a policy without sign-ins, policy check says %q", notes)
	}
	w.admin.CLI("revoke", "user:ops@example.com")
	headless.WaitWarning("revoked", lab.Patience)
	another := w.daemon("another", token, w.admin.Bootstrap()).Start()
	w.wantLogin(another, "ops@example.com", w.elsewhere, "its person is revoked")
}

func TestAMembershipEndsUnlessThePersonSignsInAgain(t *testing.T) {
	w := newWorld(t)
	w.Require("curl")
	provider := w.startProvider()
	w.apply(fmt.Sprintf("login: {issuer: %q, client: edgevpn, lifetime: 10s, admit: {domains: example.com}}", w.url))
	laptop := w.daemon("laptop", w.admin.CLI("network", "token"), w.admin.Bootstrap()).Start()
	w.wantLogin(laptop, "staff@example.com", w.elsewhere, "signed in")
	laptop.Host.WaitPing(w.admin.IPv6(), lab.Patience)
	if advice := laptop.WaitWarning("membership-expired", lab.Patience); !strings.Contains(advice, "edgevpn login") {
		t.Errorf("status says %q", advice)
	}
	w.Wait("the expired member to be cut off", lab.Patience, func() bool { return !laptop.Host.Ping(w.admin.IPv6()) })

	provider.Kill()
	w.startProvider() // with a key that no member has yet
	w.wantLogin(laptop, "staff@example.com", w.elsewhere, "signed in")
	laptop.Host.WaitPing(w.admin.IPv6(), lab.Patience)
}
