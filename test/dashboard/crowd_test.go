package dashboard_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	fitsTheWidth = `document.documentElement.scrollWidth <= document.documentElement.clientWidth &&
		[...document.querySelectorAll(".card")].every((card) => card.scrollWidth <= card.clientWidth)`
	labelsStandClear = `[...document.querySelectorAll(".map .peer text")].map((text) => text.getBBox()).every((a, i, all) =>
		a.x >= 0 && a.x + a.width <= document.querySelector(".map").clientWidth &&
		all.slice(0, i).every((b) => a.x > b.x + b.width || b.x > a.x + a.width || Math.abs(a.y - b.y) > 11))`
)

// longName is as long and as wide as a name gets, and is listed early.
var longName = "B" + strings.Repeat("W", 62)

func madeUpPeer(i int, now time.Time) types.Peer {
	key := sha256.Sum256(fmt.Append(nil, i))
	p := types.Peer{
		ID: types.PeerID(protocol.PeerID(key[:])), Name: fmt.Sprint("host-", i), Live: true, State: types.MemberLive,
		Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 2, byte(i >> 8), byte(i)}), netip.AddrFrom16([16]byte(append([]byte{0xfd}, key[:15]...)))},
		LastHeard: now.Add(-time.Duration(i%80) * time.Second), Route: types.Route{Path: "idle"},
	}
	p.DNSName = p.Name + ".edgevpn.internal"
	switch {
	case i%100 == 97:
		p.State, p.LastHeard = types.MemberSilent, now.Add(-3*time.Minute)
	case i%100 == 98:
		p.State = types.MemberStopped
	case i%20 == 19:
		p.State, p.Live = types.MemberOffline, false
	case i%4 == 0:
		p.Route = types.Route{Path: "direct", Endpoint: netip.MustParseAddrPort("192.0.2.7:23413"), LatencyMS: float64(1 + i%40)}
		p.RxBytes, p.TxBytes = 1000*uint64(i), 300*uint64(i)
	}
	return p
}

// openCrowd shows a real node's page. Its status is made up, since 1,000 daemons do not fit in a test.
func openCrowd(t *testing.T) (b browser, status types.Status) {
	l := lab.New(t)
	a := l.Host("a", l.LAN()).Start("--api")
	a.IPv4()
	if err := json.Unmarshal([]byte(a.Status().JSON), &status); err != nil {
		t.Fatal(err)
	}
	for i := range 999 {
		status.Peers = append(status.Peers, madeUpPeer(i, status.Time))
	}
	relay, relayed := &status.Peers[0], &status.Peers[1]
	relay.Name, relayed.Name, status.Self.Name = longName, "in\u200bvisible  name", "self-"+longName[5:]
	relayed.Route, relayed.RxBytes = types.Route{Path: "relay", Via: relay.ID, LatencyMS: 31}, 5e6
	status.Self.DNSName = strings.ToLower(status.Self.Name) + ".edgevpn.internal"
	status.Traffic.RxBytes, status.Ownership = 7e9, "observe"
	status.Warnings = []health.Warning{
		{Code: "clock-skew", Message: "this host's clock is 26h behind the members': set the time"},
		{Code: "claim-conflict", Message: "the key " + longName + " is claimed by " + relay.ID.String()},
	}
	status.Rollout = &types.Rollout{}
	for _, p := range status.Peers[4:44] {
		status.Rollout.Peers = append(status.Rollout.Peers, types.LegacyPeer{ID: p.ID, Name: p.Name})
		status.Rollout.InTheWay = append(status.Rollout.InTheWay, types.Blocker{ID: p.ID, Name: p.Name, Reason: "upgrade it"})
	}
	b = openBrowser(t, l, a.Host)
	answer(b, "/api/status", status)
	put(t, a, longName, strings.Repeat(longName, 4), `{"`+longName+`": "`+strings.Repeat(longName, 9)+`"}`)
	return b, status
}

// offerMuch fills the tables of the view Services.
func offerMuch(b browser, status types.Status) {
	type (
		name struct {
			Regex, PeerID string
			Records       map[string]string
		}
		zone struct {
			Name    string       `json:"name"`
			Owner   types.PeerID `json:"owner"`
			Records int          `json:"records"`
		}
	)
	first, stopped := status.Peers[0].ID, status.Peers[98].ID
	names := []name{{longName + ".edgevpn.internal", first.String(), map[string]string{"TXT": longName, "A": "10.2.0.1\n10.2.0.2"}}}
	var ports []protocol.Service
	for i, p := range status.Peers[2:] {
		names = append(names, name{fmt.Sprintf("app-%d.edgevpn.internal", i), p.ID.String(), map[string]string{"A": p.Addresses[0].String()}})
		ports = append(ports, protocol.Service{Name: fmt.Sprint("port-", i), PeerID: p.ID.String()})
	}
	answer(b, "/api/dns", names)
	answer(b, "/api/services", ports)
	answer(b, "/api/zones", []zone{{longName + ".example", first, 12345}})
	answer(b, "/api/files", []protocol.File{{Name: "backup\u00a0.tar", PeerID: stopped.String(), SHA256: strings.Repeat("ab", 32), Size: 4e9}})
	answer(b, "/api/entries", []types.Entry{{Record: types.Record{Owner: first}, Live: true}})
	status.Routes.Subnets = []types.SubnetRoute{{Subnet: netip.MustParsePrefix("192.168.50.0/24"), Routers: []types.PeerID{first, stopped}, State: "in-use"}}
	answer(b, "/api/status", status)
}

func TestEveryViewHoldsAThousandMembersAtAnyWidth(t *testing.T) {
	t.Parallel()
	b, status := openCrowd(t)
	offerMuch(b, status)
	for _, view := range []struct {
		name, path string
		texts      []string
	}{
		{"overview", "", []string{"931 live", "10 silent, 10 stopped, 49 offline", "set the time", "Not yet safe", "runs on 40 members", "host-4: upgrade it"}},
		{"members", "members", []string{"1,000 members", "1–100 of 1,000", "EdgeVPN 0.35", longName}},
		{"services", "services", []string{"1–15 of 998", "10.2.0.2", "12,345", "backupU+00A0.tar", "4 GB", "stopped", "192.168.50.0/24"}},
		{"ledger", "ledger", []string{longName, "Nothing was refused"}},
		{"key", "ledger?bucket=" + longName + "&key=" + strings.Repeat(longName, 4), []string{strings.Repeat(longName, 9)}},
	} {
		b.do(chromedp.Navigate(origin + "/app/" + view.path))
		b.waitText(view.texts...)
		for _, width := range []int64{320, 700, 1240} {
			scheme := map[bool]string{true: "dark", false: "light"}[width != 700]
			b.prefer(scheme)
			b.do(chromedp.EmulateViewport(width, 1400))
			b.wait(fmt.Sprintf(`innerWidth === %d && document.querySelector(".map")?.clientWidth === document.querySelector(".mesh")?.clientWidth`, width))
			b.screenshot(fmt.Sprintf("crowd-%s-%d", view.name, width))
			b.check(fmt.Sprintf("innerWidth === %d && %s", width, fitsTheWidth))
			b.check(labelsStandClear)
			b.check(`!document.querySelector(".map") || document.querySelector(".map .relay .detail").textContent.includes("via B")`)
			b.check(fmt.Sprintf(`(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128) === %t`, scheme == "dark"))
		}
	}
	b.do(chromedp.Navigate(origin + "/app/services"))
	b.filter("port-99")
	b.waitText("port-996", "No match among 998")
}

func TestFilteringAndCopyingAmongAThousandMembers(t *testing.T) {
	t.Parallel()
	b, status := openCrowd(t)
	wanted := status.Peers[500]
	b.do(chromedp.Navigate(origin + "/app/members"))
	for _, filter := range []struct{ text, want string }{
		{"a", "1 of 1,000"}, // "invisible name"
		{"HOST-49", "11 of 1,000"},
		{"12D3KooW", "0 of 1,000"},
		{"stopped", "10 of 1,000"},
		{wanted.ID.String()[:16], wanted.ID.String()},
		{"host-501.edgevpn.internal", "10.2.1.245"},
		{" 10.2.1.244 ", wanted.DNSName},
	} {
		b.filter(filter.text)
		b.wait(fmt.Sprintf(`new RegExp(%q).test(document.querySelector("main").innerText)`, `\b`+filter.want))
	}
	for _, text := range []string{wanted.Name, wanted.DNSName, wanted.Addresses[0].String(), wanted.Addresses[1].String(), wanted.Endpoint.String()} {
		b.tabTo(`main [aria-label="Copy ` + text + `"]`)
		b.wantCopied(text)
	}
}

func TestWhatIsInUseStaysWhileMembersComeAndGo(t *testing.T) {
	t.Parallel()
	const names = `[...document.querySelectorAll("main tbody strong")].map((name) => name.innerText)`
	b, status := openCrowd(t)
	b.do(chromedp.Navigate(origin + "/app/members"))
	b.tabTo(`main [aria-label="Copy host-8"]`)
	b.script(`getSelection().selectAllChildren(document.querySelector('main [data-key="10.2.0.12"] code'))`)

	// One row would leave the page, one overtakes those in use, and one goes.
	status.Peers[12].Path = "idle"
	status.Peers[16].Name = "first"
	status.Peers = slices.Delete(status.Peers, 4, 5)
	answer(b, "/api/status", status)
	b.wait(names + `.slice(2, 4).join() === "first,host-8" && ` + names + `.at(-1) === "host-12"`)
	b.check(`document.activeElement.ariaLabel === "Copy host-8" && getSelection().toString() === "10.2.0.12"`)

	b.do(chromedp.Navigate(origin))
	b.waitText("7 GB in")
	b.tabTo(`.map a[aria-label^="host-996,"]`)
	status.Peers = slices.DeleteFunc(status.Peers, func(p types.Peer) bool { return p.Name == "host-992" || p.Path == "relay" })
	answer(b, "/api/status", status)
	b.waitText("0 relayed")
	b.check(`document.activeElement.ariaLabel.startsWith("host-996,") && document.body.innerText.includes("7 GB in")`)
	b.press(kb.Enter)
	b.waitText("host-996.edgevpn.internal")
	b.script(`history.back()`)
	b.wait(`document.activeElement.ariaLabel?.startsWith("host-996,")`)
}
