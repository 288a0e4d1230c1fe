package dashboard_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/mudler/edgevpn/internal/lab"
)

const (
	serviceStateDir = "/var/lib/edgevpn"
	nobody          = "65534"
)

var printedLink = regexp.MustCompile(`(?m)^(http://127\.0\.0\.1:\d+)/app#link=(\w+)\n`)

// dashboard is a running `edgevpn dashboard`.
type dashboard struct {
	*lab.Process
	lab      *lab.Lab
	keyboard string // a pipe to its standard input
}

// startDashboard runs the command after the words of wrapper. Only its flag says where the daemon is.
func startDashboard(l *lab.Lab, host *lab.Host, stateDir string, wrapper ...string) dashboard {
	keyboard := filepath.Join(host.Run("mktemp", "-d", "-p", host.Dir), "keyboard")
	host.Run("mkfifo", keyboard)
	args := append([]string{"-c", `unset EDGEVPNSTATEDIR; exec "$@" <>"$0"`, keyboard}, wrapper...)
	return dashboard{host.Spawn("sh", append(args, l.Binary(), "dashboard", "--state-dir", stateDir)...), l, keyboard}
}

// link waits for the nth link, counting from 1.
func (d dashboard) link(n int) (link, origin, secret string) {
	var printed [][]string
	d.lab.Wait("a link", lab.Patience, func() bool {
		printed = printedLink.FindAllStringSubmatch(d.Log(), n)
		return len(printed) == n
	})
	return strings.TrimSpace(printed[n-1][0]), printed[n-1][1], printed[n-1][2]
}

// openDashboard starts the command, and opens its link in a browser on the same host.
func openDashboard(t *testing.T, l *lab.Lab, d *lab.Daemon) (browser, dashboard) {
	server, b := startDashboard(l, d.Host, d.StateDir), openBrowser(t, l, d.Host)
	link, _, _ := server.link(1)
	b.openLink(link)
	return b, server
}

func (b browser) openLink(link string) {
	b.t.Helper()
	b.do(chromedp.Navigate(link))
	b.wait(`sessionStorage.session`)
}

// startAdmin makes a daemon the first member of a managed network.
func startAdmin(admin *lab.Daemon) *lab.Daemon {
	admin.Token = admin.CLI("network", "create")
	admin.Start().IPv4()
	return admin
}

func asUser(uid string) []string {
	return []string{"setpriv", "--reuid", uid, "--regid", uid, "--clear-groups"}
}

// forward passes another port of loopback on to an address, as `ssh -L` does.
func forward(host *lab.Host, address string) (origin string) {
	listener := host.Listen("tcp", "127.0.0.1:0")
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer near.Close()
				far, err := host.DialContext(context.Background(), "tcp", address)
				if err != nil {
					return
				}
				go func() {
					_, _ = io.Copy(far, near)
					_ = far.Close()
				}()
				_, _ = io.Copy(near, far)
			}()
		}
	}()
	return "http://" + listener.Addr().String()
}

func TestALinkWorksOnceAndForNobodyElse(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.RequireUsers()
	host := l.Host("hub", l.Internet())
	admin := host.Daemon()
	// Only a daemon with the service's state directory has an operator. The host's /var/lib is beneath its Dir.
	admin.StateDir, admin.Env = filepath.Join(host.Dir, serviceStateDir), []string{"EDGEVPNSTATEDIR=" + serviceStateDir}
	startAdmin(admin)

	// As under sudo, on a desktop whose xdg-open notes how it was called.
	desktop := filepath.Join(host.Dir, "desktop")
	host.Run("install", "-d", "-m", "777", desktop)
	host.Run("install", host.WriteFile("opener", "#!/bin/sh\n"+`cd "${0%/*}" && echo "$(id -u) $*" >half && mv half opened`), desktop+"/xdg-open")
	server := startDashboard(l, host, serviceStateDir, "env", "SUDO_UID="+nobody, "DISPLAY=:0", "TMPDIR="+desktop, "PATH="+desktop+":"+os.Getenv("PATH"))
	link, origin, secret := server.link(1)
	var opened []byte
	l.Wait("the browser's start", lab.Patience, func() bool {
		opened, _ = os.ReadFile(desktop + "/opened")
		return opened != nil
	})
	uid, file, _ := strings.Cut(strings.TrimSpace(string(opened)), " ")
	var info syscall.Stat_t
	if err := syscall.Stat(file, &info); err != nil || uid != nobody || strings.Contains(file, secret) ||
		info.Mode != syscall.S_IFREG|0o600 || fmt.Sprint(info.Uid) != nobody {
		t.Fatalf("the browser was started as %q: %v, %v", opened, info, err)
	}

	b := openBrowser(t, l, host)
	// Navigate would wait for the file to load, which its own redirect may cut short.
	b.do(chromedp.Func(func(ctx context.Context, tab *chromedp.Target) error {
		_, err := cdp.Call(ctx, tab, page.Navigate, page.NavigateParams{URL: "file://" + file})
		return err
	}))
	b.wait(`sessionStorage.session`)
	server.WaitLog("The link has been opened", lab.Patience)
	b.choose("Manage", "Invites")
	b.waitText("Invite a member")
	b.check(`document.cookie === "" && localStorage.length === 0`)
	for _, entry := range run(b, "read the history", chromedp.NavigationEntries()).Entries {
		if strings.Contains(entry.URL, secret) {
			t.Errorf("the history has %s", entry.URL)
		}
	}
	l.Wait("the file's removal", lab.Patience, func() bool { return !host.Try("test", "-e", file).OK() })

	for _, call := range []struct{ uid, request, want string }{
		{"1001", "/api/status", "403"},
		{"1001", "/session/invite -d {}", "403"},
		{"1001", `/session -d "` + secret + `"`, "403"},
		{nobody, "/api/status", "200"},
		{nobody, "/session/invite -d {}", "403"},
	} {
		curl := strings.Fields("curl --silent --output /dev/null --write-out %{http_code} " + origin + call.request)
		if got := host.Try("setpriv", append(asUser(call.uid)[1:], curl...)...).Stdout; got != call.want {
			t.Errorf("user %s gets %s for %s, want %s", call.uid, got, call.request, call.want)
		}
	}

	// A page on another port of localhost, in the very tab that has the session.
	other := http.Server{ReadHeaderTimeout: lab.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><iframe src="%s/app" onload="window.framed = true"></iframe><script>
			fetch("%[1]s/session/invite", {method: "POST", body: "{}", mode: "no-cors", credentials: "include"}).finally(() => window.sent = true)</script>`, origin)
	})}
	listener := host.Listen("tcp", "127.0.0.1:0")
	go func() { _ = other.Serve(listener) }() // until the test closes the listener
	b.do(chromedp.Navigate("http://" + listener.Addr().String()))
	b.wait("window.framed && window.sent")
	b.check(`sessionStorage.length === 0 && document.cookie === ""`)
	if invites := admin.CLI("invite", "list", "--json"); invites != "[]" {
		t.Errorf("somebody has made an invite: %s", invites)
	}

	// Through a forwarded port, where the tab has no session yet.
	forwarded := forward(host, strings.TrimPrefix(origin, "http://"))
	b.do(chromedp.Navigate(strings.Replace(link, origin, forwarded, 1)))
	b.waitText("this link has been used, or has expired")
	b.choose("Manage")
	b.waitText("This page only reads")
	b.fits("read-only")
	if err := os.WriteFile(server.keyboard, []byte("\n"), 0); err != nil {
		t.Fatal(err)
	}
	link, _, _ = server.link(2)
	b.openLink(strings.Replace(link, origin, forwarded, 1))
	b.choose("Manage", "Invites", "Invite a member", "Make the invite")
	b.dismiss("shown only once")
	server.Stop()

	actAsOperator(b, l, admin)
}

// actAsOperator asks, from an operator's page, for the actions that it does not offer.
func actAsOperator(b browser, l *lab.Lab, admin *lab.Daemon) {
	admin.Host.Run("install", "-d", "-m", "755", "/run/edgevpn")
	admin.Host.Run(l.Binary(), "set", "--state-dir", serviceStateDir, "--operator", "nobody")
	link, _, _ := startDashboard(l, admin.Host, serviceStateDir, asUser(nobody)...).link(1)
	b.openLink(link)
	b.choose("Services")
	b.waitText("edgevpn --egress")
	b.choose("Access")
	b.waitText("every member may reach every other")
	b.choose("Manage")
	b.waitText("This session cannot invite")
	const refusal = "an operator may"
	member := fmt.Sprintf(`{id: %q, name: "other", tags: ["other"]}`, admin.ID())
	for _, test := range []struct{ action, request, want string }{
		{"invite", "{}", refusal}, {"withdraw", `"x"`, refusal}, {"audit", "{}", refusal},
		{"tag", member, refusal}, {"rename", member, refusal}, {"revoke", member, refusal},
		{"policy", "{}", refusal}, {"apply-policy", `{text: "rules: []"}`, refusal},
		{"add-device", `{name: "phone"}`, refusal}, {"remove-device", `"phone"`, refusal},
		{"choose-exit", `""`, "is in effect"},
	} {
		act := fmt.Sprintf(`import("/assets/session.js").then((s) => s.act(%q, %s)).then(JSON.stringify, String)`, test.action, test.request)
		wantText(b.t, test.action+": "+run(b, test.action, chromedp.Evaluate[string](act, chromedp.EvalAwaitPromise)), test.want)
	}
}
