package dashboard_test

import (
	"net/http"
	"regexp"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/mudler/edgevpn/internal/lab"
)

const (
	warningInSight = `((box) => box.height > 0 && box.top >= 0 && box.bottom < innerHeight)(document.getElementById("trouble").getBoundingClientRect())
		&& /does not answer.* is \d+ s old/.test(document.getElementById("trouble").innerText)`
	noWarning = `document.getElementById("trouble").hidden`
)

func TestMembersThatHaveGoneAreSetApart(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, stops, crashes := l.Host("a", lan).Start("--api"), l.Host("stops", lan).Start(), l.Host("crashes", lan).Start()
	l.WaitSettled(lab.Patience, a, stops, crashes)
	a.Host.WaitPing(stops.IPv4(), lab.Patience)
	a.Host.Copy(stops.Host, stops.IPv4(), 2<<20)
	b := openBrowser(t, l, a.Host)
	b.do(chromedp.Navigate(origin))
	b.waitText("3 live", "none offline", " MB out")

	crashes.Kill()
	stops.Stop()
	b.waitText("2 live", "1 stopped", " MB out")
	b.check(`document.querySelector('.map a[aria-label^="stops, stopped · last heard "]')`)
	b.tabTo(`.tile a`)
	b.press(kb.Enter)
	b.waitText("1 of 3 members", "stops.edgevpn.internal")
	b.filter("crashes")
	b.wait(`/^crashes.*\b([3-9]|\d\d) s ago/s.test(document.querySelector("main tbody").innerText.trim())`)

	status := a.CLI("status")
	for _, row := range []string{`^stops +\S+ +stopped +- +- .* \w+s ago +-$`, `^crashes .* [1-9]\w*s ago +-$`} {
		if !regexp.MustCompile(`(?m)` + row).MatchString(status) {
			t.Errorf("no row like %s in\n%s", row, status)
		}
	}
	stops.Start()
	b.filter("stops")
	b.wait(`/^stops.*(idle|direct)/s.test(document.querySelector("main tbody").innerText.trim())`)
}

func TestAMemberWhoseHeartbeatIsOverdueIsSilent(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, other := l.Host("a", lan).Start(), l.Host("other", lan).Start("--ownership-ttl", "10s")
	l.WaitSettled(lab.Patience, a, other)
	// It stays linked, and so is not offline, for longer than its lease.
	other.Signal(syscall.SIGSTOP)
	a.WaitFor("the silence to show", lab.Patience, func(s lab.Status) bool { return s.Peer(other.ID()).State == "silent" })
	other.Signal(syscall.SIGCONT)
	a.WaitFor("its return", lab.Patience, func(s lab.Status) bool { return s.Peer(other.ID()).State == "live" })
}

// wantWarningEverywhere goes through every view, and types in those that have a filter.
func wantWarningEverywhere(b browser) {
	b.t.Helper()
	b.wait(warningInSight)
	for _, view := range []string{"/app/members", "/app/services", "/app/ledger", "/app"} {
		b.script(`document.querySelector('header a[href="` + view + `"]').click()`)
		b.check(warningInSight)
		if view != "/app" {
			b.filter("a")
			b.check(warningInSight)
		}
	}
	b.script(`dispatchEvent(new Event("resize")); scrollTo(0, document.body.scrollHeight)`)
	b.check(`scrollY > 100 && ` + warningInSight)
}

func TestOldDataNeverLooksCurrent(t *testing.T) {
	t.Parallel()
	for name, daemon := range map[string]struct{ fail, recover func(*lab.Daemon) }{
		"stopped": {func(d *lab.Daemon) { d.Stop() }, func(d *lab.Daemon) { d.Start() }},
		"hanging": {func(d *lab.Daemon) { d.Signal(syscall.SIGSTOP) }, func(d *lab.Daemon) { d.Signal(syscall.SIGCONT) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			a := l.Host("a", l.LAN()).Start("--api")
			b := openBrowser(t, l, a.Host)
			b.do(chromedp.EmulateViewport(360, 600), chromedp.Navigate(origin+"/app/ledger"))
			b.waitText(a.ID(), "Nothing was refused")

			daemon.fail(a)
			wantWarningEverywhere(b)
			b.screenshot("daemon-" + name)
			b.script(`window.age = document.getElementById("age").innerText`)
			b.wait(`document.getElementById("age").innerText !== window.age`)

			daemon.recover(a)
			b.wait(noWarning)
		})
	}
}

func TestAViewThatFailsAloneSaysSo(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	a := l.Host("a", l.LAN()).Start("--api")
	b := openBrowser(t, l, a.Host)
	b.do(chromedp.Navigate(origin + "/app/services"))
	b.waitText("No files")
	b.proxy.answers.Store("/api/files", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "a proxy's page", http.StatusBadGateway)
	}))
	b.waitText("This view cannot be updated (status 502)", " s old")
	b.proxy.answers.Delete("/api/files")
	b.wait(noWarning)
}
