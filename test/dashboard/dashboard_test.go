package dashboard_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/mudler/edgevpn/internal/lab"
)

const (
	origin = "http://127.0.0.1:8080"

	nothingFromElsewhere = `performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin + "/"))`
)

func TestDashboardShowsTheMesh(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	hub := l.Host("hub", l.Internet()).Start("--egress", "--advertise-routes", "192.168.50.0/24")
	home := l.NAT(l.Internet(), lab.Symmetric).LAN
	laptop := l.Host("laptop", home).Daemon(hub.Bootstrap(), "--api")
	office := l.Host("office", l.NAT(l.Internet(), lab.Symmetric).LAN).Daemon(hub.Bootstrap())
	peers := map[*lab.Daemon]string{
		hub: "direct",
		l.Host("nas", home).Daemon(hub.Bootstrap(), "--relay=false"):           "direct",
		l.Host("build", l.Internet()).Daemon(hub.Bootstrap(), "--relay=false"): "direct",
		office: "relay",
		l.Host("vehicle", l.NAT(l.Internet(), lab.Symmetric).LAN).Daemon(hub.Bootstrap()): "relay",
	}
	laptop.Start()
	for peer, path := range peers {
		if peer != hub {
			peer.Start()
		}
		defer laptop.Host.StartPing(peer.IPv4(), 50*time.Millisecond).Stop()
		laptop.WaitPath(peer, path, lab.Patience)
	}
	hub.CLI("dns", "add", "wiki.edgevpn.internal")
	hub.CLI("zone", "create", "corp.example")
	hub.Host.Daemon("service-add", "postgres", "127.0.0.1:5432").Launch()
	hub.Host.Daemon("file-send", "--name", "backup", "--path", hub.Host.WriteFile("backup.tar", "data")).Launch()

	b := openBrowser(t, l, laptop.Host)
	b.do(chromedp.Navigate(origin))
	b.waitText("6 live", "3 direct", "2 relayed", "Enforcing ownership", laptop.IPv4().String())
	b.wait(`document.querySelector('.map a[aria-label^="office, relay via "]')?.ariaLabel.endsWith(" ms")`)
	b.wait(`document.querySelector('.map a[aria-label^="office, relay via hub"] .detail')?.textContent.includes("via hub")`)
	b.wait(`document.querySelector(".traffic .received polyline")`)
	if *screenshots != "" {
		b.do(chromedp.EmulateViewport(1240, run(b, "measure the page", chromedp.Evaluate[int64]("document.documentElement.scrollHeight"))))
		for i := range 12 { // a graph worth looking at
			laptop.Host.Copy(hub.Host, hub.IPv4(), int64(3+i*7%5)<<20)
			hub.Host.Copy(laptop.Host, laptop.IPv4(), int64(6+i*5%9)<<20)
			b.wait(fmt.Sprintf(`document.querySelector(".traffic polyline").points.length > %d`, i+2))
		}
	}
	b.screenshot("overview")

	const background = `getComputedStyle(document.body).backgroundColor`
	light := run(b, background, chromedp.Evaluate[string](background))
	b.do(chromedp.Click(chromedp.ID("theme")), chromedp.Reload())
	b.waitText("6 live")
	b.check(fmt.Sprintf("%s !== %q", background, light))
	b.screenshot("overview-dark")

	// By keyboard alone: past the skip link and Overview to Members, and on to Services.
	b.press(kb.Tab + kb.Tab + kb.Tab + kb.Enter)
	b.waitText("6 members", "nas.edgevpn.internal", "via hub", hub.IPv6().String())
	b.screenshot("members")
	b.press(kb.Tab + kb.Enter)
	b.waitText("wiki.edgevpn.internal", "corp.example", "postgres", "backup", "4 B", "192.168.50.0/24")
	b.screenshot("services")

	if laptop.Try("ledger", "put", "machines", hub.IPv4().String(), fmt.Sprintf(`{"PeerID": %q, "Address": %q}`, laptop.ID(), hub.IPv4())).OK() {
		t.Fatal("the ledger gave another's address away")
	}
	b.do(chromedp.Navigate(origin + "/app/ledger?bucket=machines&key=" + hub.IPv4().String()))
	b.waitText("Only its owner may write it", "machines / "+hub.IPv4().String())
	b.screenshot("key")
	b.check(nothingFromElsewhere)

	// A member that was reached through a relay is set apart as quickly as any.
	b.do(chromedp.Navigate(origin))
	b.waitText("6 live")
	office.Stop()
	b.waitText("5 live", "1 stopped", "1 relayed")
}

func TestMarkupFromAMemberStaysText(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror=alert(1)><b>"'&amp;`
	l := lab.New(t)
	lan := l.LAN()
	a, other := l.Host("a", lan).Start("--api"), l.Host("b", lan).Start("--name", markup)
	other.CLI("ledger", "put", markup, markup, markup)
	l.WaitSettled(lab.Patience, a, other)

	b := openBrowser(t, l, a.Host)
	for page, text := range map[string]string{
		"/app":         markup[:10],
		"/app/members": markup,
		"/app/ledger?" + url.Values{"bucket": {markup}, "key": {markup}}.Encode(): markup,
	} {
		b.do(chromedp.Navigate(origin + page))
		b.wait(fmt.Sprintf(`document.querySelector("main").textContent.includes(%q)`, text))
		b.check(`!document.querySelector("main img, main b")`)
	}
}

func TestDashboardAsksForTheAPIToken(t *testing.T) {
	t.Parallel()
	const secret = "0123456789abcdef"
	l := lab.New(t)
	lan := l.LAN()
	a := l.Host("a", lan).Start("--api", "--api-listen", ":8080", "--api-token", secret)

	b := openBrowser(t, l, l.Host("visitor", lan))
	b.do(chromedp.EmulateViewport(320, 600), chromedp.Navigate("http://"+a.Host.IPv4().String()+":8080/app/members"))
	b.wait(`document.activeElement.id === "bearer"`)
	b.check(fitsTheWidth)
	b.press("wrong" + kb.Enter)
	b.waitText("The node refused that token")
	b.screenshot("token")
	b.press(secret + kb.Enter)
	b.waitText("1 member", a.IPv4().String())
	b.check(`document.activeElement.id === "view" && !document.body.innerText.includes("refused")`)

	// Plain HTTP from another host has to copy in another way.
	b.check(`!navigator.clipboard`)
	b.tabTo(`main [aria-label="Copy ` + a.IPv4().String() + `"]`)
	b.wantCopied(a.IPv4().String())

	b.do(chromedp.Navigate("http://" + a.Host.IPv4().String() + ":8080"))
	b.waitText("1 live", "No peers yet")
}

func TestADeviceHasARowThatNamesItsGateway(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, hub := l.Host("a", lan).Start("--api"), l.Host("hub", lan).Start()
	hub.IPv4()
	hub.CLI("device", "add", "phone")

	b := openBrowser(t, l, a.Host)
	b.do(chromedp.Navigate(origin))
	b.wait(`document.querySelector('.map a[aria-label^="phone, gateway"]')`)
	b.do(chromedp.Navigate(origin + "/app/members?q=phone"))
	b.waitText("1 of 3 members", "phone.edgevpn.internal", "via hub")
	hub.Stop()
	b.wait(`document.querySelector("main tbody").innerText.includes("stopped")`)
}
