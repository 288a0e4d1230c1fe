package dashboard_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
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
	fitsTheWidth         = `document.documentElement.scrollWidth <= document.documentElement.clientWidth`
	labelsStandClear     = `[...document.querySelectorAll(".map .peer text:not(.detail)")].map((text) => text.getBBox()).every((a, i, all) =>
		a.x >= 0 && a.x + a.width <= document.querySelector(".map").clientWidth &&
		all.slice(0, i).every((b) => a.x > b.x + b.width || b.x > a.x + a.width || Math.abs(a.y - b.y) > a.height))`
)

func TestDashboardShowsTheMesh(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	hub := l.Host("hub", l.Internet()).Start("--egress", "--advertise-routes", "192.168.50.0/24")
	home := l.NAT(l.Internet(), lab.Symmetric).LAN
	laptop := l.Host("laptop", home).Daemon(hub.Bootstrap(), "--api")
	peers := map[*lab.Daemon]string{
		hub: "direct",
		l.Host("nas", home).Daemon(hub.Bootstrap(), "--relay=false"):                      "direct",
		l.Host("build", l.Internet()).Daemon(hub.Bootstrap(), "--relay=false"):            "direct",
		l.Host("office", l.NAT(l.Internet(), lab.Symmetric).LAN).Daemon(hub.Bootstrap()):  "relay",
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
	b.wait(`document.querySelector('.map a[aria-label^="office, relay"]')?.ariaLabel.endsWith(" ms")`)
	b.wait(`document.querySelector(".traffic .received polyline")`)
	if *screenshots != "" {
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
	b.do(chromedp.KeyEvent(kb.Tab + kb.Tab + kb.Tab + kb.Enter))
	b.waitText("6 members", "nas.edgevpn.internal", "via hub", hub.IPv6().String())
	b.screenshot("members")
	b.do(chromedp.KeyEvent(kb.Tab + kb.Enter))
	b.waitText("wiki.edgevpn.internal", "corp.example", "postgres", "backup", "4 B", "192.168.50.0/24")
	b.screenshot("services")

	if laptop.Try("ledger", "put", "machines", hub.IPv4().String(), fmt.Sprintf(`{"PeerID": %q, "Address": %q}`, laptop.ID(), hub.IPv4())).OK() {
		t.Fatal("the ledger gave another's address away")
	}
	b.do(chromedp.Navigate(origin + "/app/ledger?bucket=machines&key=" + hub.IPv4().String()))
	b.waitText("Only its owner may write it", "machines / "+hub.IPv4().String())
	b.screenshot("ledger")
	b.check(nothingFromElsewhere)

	laptop.Stop()
	b.waitText("The node does not answer")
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
	b.do(chromedp.Navigate("http://"+a.Host.IPv4().String()+":8080"), chromedp.SendKeys(chromedp.ID("bearer"), "wrong"+kb.Enter))
	b.waitText("The node refused that token")
	b.do(chromedp.SetValue(chromedp.ID("bearer"), secret[:15]), chromedp.SendKeys(chromedp.ID("bearer"), kb.End+secret[15:]+kb.Enter))
	b.waitText("1 live", "No peers yet")
}

// The page is a real node's. Only its status is made up, since 500 daemons do not fit in a test.
func TestFiveHundredMembersOnAPhone(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	a := l.Host("a", l.LAN()).Start("--api")
	status := a.WaitFor("an address", lab.Patience, func(s lab.Status) bool { return s.Self.IPv4().IsValid() })
	status.Warnings = []lab.Warning{{Code: "clock-skew", Message: "this host's clock is 26h behind the members': set the time"}}
	for i := range 499 {
		peer := status.Peer("")
		peer.ID, peer.Name, peer.Live = fmt.Sprint("12D3KooW", i), fmt.Sprint("a-rather-long-host-name-", i), i%10 != 0
		peer.Addresses, peer.Path, peer.LatencyMS = status.Self.Addresses, []string{"idle", "direct", "idle", "stream"}[i%4], float64(i%40)
		status.Peers = append(status.Peers, peer)
	}
	duringRollout := struct {
		lab.Status
		Rollout json.RawMessage `json:"rollout"`
	}{status, []byte(`{"safe_to_enforce": false, "legacy_peers": [{}], "in_the_way": [{"id": "12D3KooW7", "reason": "upgrade it"}]}`)}
	duringRollout.Ownership = "observe"
	mux := http.NewServeMux()
	mux.HandleFunc("/api/status", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(duringRollout) })
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "127.0.0.1:8080"})
	proxy.Transport = &http.Transport{DialContext: a.Host.DialContext}
	mux.Handle("/", proxy)
	server := &httptest.Server{Listener: a.Host.Listen("tcp", "127.0.0.1:0"), Config: &http.Server{Handler: mux, ReadHeaderTimeout: lab.Patience}}
	server.Start()
	t.Cleanup(server.Close)

	b := openBrowser(t, l, a.Host)
	b.do(chromedp.Navigate(server.URL))
	b.waitText("450 live", "50 offline", "and 485 more", "set the time")
	b.waitText("Not yet safe to enforce", "still runs on 1 member", "name-7: upgrade it")
	b.check(labelsStandClear)
	b.screenshot("overview-500")

	b.do(chromedp.EmulateViewport(375, 1200))
	for page, text := range map[string]string{"": "and 493 more", "members": "500 members", "services": "No files", "ledger": a.IPv4().String()} {
		b.do(chromedp.Navigate(server.URL + "/app/" + page))
		b.wait(fmt.Sprintf(`document.querySelector("main").textContent.includes(%q)`, text))
		b.check(fitsTheWidth)
		b.check(labelsStandClear)
		b.screenshot("phone-" + page)
	}
	b.do(chromedp.Navigate(server.URL+"/app/members"), chromedp.SendKeys(chromedp.CSS("input[type=search]"), "NAME-498"))
	b.waitText("1 of 500 members")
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
}
