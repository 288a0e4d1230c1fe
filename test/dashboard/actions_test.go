package dashboard_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/trust"
)

var rosterSize = flag.Int("members", 110, "how many members the long roster has")

func wantText(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, text := range want {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from:\n%s", text, got)
		}
	}
}

// scan returns the secret that a dialog shows, as a scanner reads it off the screen, and closes the dialog.
func (b browser) scan(host *lab.Host, picture string) string {
	b.t.Helper()
	b.wait(`document.querySelector(".qr")`)
	b.fits(picture)
	screen := host.WriteFile("screen.png", string(run(b, "photograph the screen", chromedp.CaptureScreenshot())))
	secret := host.Run("zbarimg", "--quiet", "--raw", "--nodbus", "-Sdisable", "-Sqrcode.enable", screen)
	b.check(fmt.Sprintf(`document.querySelector(".secret").textContent === %q`, secret))
	b.dismiss("shown only once")
	b.check(fmt.Sprintf(`![document.body.textContent, ...Object.values(sessionStorage)].some((text) => text.includes(%q))`, secret))
	return secret
}

// All of it is done by keyboard, in the dark theme, on a phone of 320 by 640 CSS pixels.
func TestTheDashboardRunsTheNetwork(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("zbarimg")
	admin := startAdmin(l.Host("hub", l.Internet()).Daemon("--log-level", "debug"))
	b, server := openDashboard(t, l, admin)
	b.do(chromedp.EmulateViewport(320, 640, chromedp.EmulateScale(2)))
	b.prefer("dark")
	b.choose("Manage", "Invites", "Invite a member")

	b.fill("Tags", "dev, no/tag"+kb.Enter)
	b.waitText(`"no/tag" is no tag`)
	b.fits("invite")
	b.fill("Tags", "dev"+kb.Enter)
	const markup = "<b>laptop</b>"
	laptop := l.Host("laptop", l.Internet()).Daemon("--name", markup, "--advertise-exit")
	laptop.Token = b.scan(admin.Host, "invite-code")
	laptop.Start()
	admin.Host.WaitPing(laptop.IPv4(), lab.Patience)

	changeMember(b, admin, markup)
	editPolicy(b, admin, laptop)

	b.choose("Devices", "Add a device")
	b.fill("Name", "phone"+kb.Enter)
	config := b.scan(admin.Host, "device-code")
	wantText(t, admin.CLI("device", "list"), "phone")
	b.choose("Remove phone", "Remove")
	b.dismiss("Done")
	b.waitText("There are no devices")

	chooseExit(b, admin, "laptop")

	b.choose("Manage", "Revoke laptop")
	b.fits("revoke")
	b.choose("Revoke for good")
	b.dismiss("revoked laptop")
	wantText(t, admin.CLI("members", "--all"), "revoked")
	b.choose("Invites", "Invite a member", "Make the invite")
	b.dismiss("shown only once")
	b.choose("Withdraw invite", "Withdraw")
	b.dismiss("withdrew invite")
	b.choose("Audit trail")
	b.waitText("withdraw", "revoke", "policy", "name laptop", "tags db,web", "join")
	b.fits("audit")

	_, key, _ := strings.Cut(config, "PrivateKey = ")
	key, _, _ = strings.Cut(key, "\n")
	_, _, link := server.link(1)
	for _, secret := range []string{laptop.Token, key, run(b, "read the key", chromedp.Evaluate[string]("sessionStorage.session"))} {
		if strings.Contains(admin.Log()+server.Log(), secret) || strings.Contains(admin.Log(), link) || admin.Host.Try("grep", "-rqF", "-e", secret, admin.StateDir).OK() {
			t.Errorf("a log or the state directory has the secret %.8q", secret)
		}
	}
}

// changeMember tags a member, and renames it to laptop.
func changeMember(b browser, admin *lab.Daemon, name string) {
	b.choose("Members", "Tag "+name) // the later of the two links called Members
	b.check(`!document.querySelector("main b, dialog b") && document.activeElement.value === "dev"`)
	b.fill("Tags", kb.Enter)
	b.dismiss("tags: -")
	b.check(fmt.Sprintf("document.activeElement.ariaLabel === %q", "Tag "+name))
	b.choose("Tag " + name)
	b.fill("Tags", "db web"+kb.Enter)
	b.dismiss("tags: db, web")
	b.waitText("db, web")
	b.fits("manage")

	// So far only the member says that this is its name.
	b.choose("Policy")
	b.waitText("In force: no policy")
	b.paste("The policy", fmt.Sprintf("rules: {from: hub, to: %q}", name))
	b.waitText("no admin has confirmed that name")
	b.choose("Apply the policy")
	b.check(`document.activeElement.type === "checkbox" && !document.querySelector("main b")`)
	b.choose("Discard my edit", "Members")

	b.choose("Rename <b>")
	b.fill("New name", "hub"+kb.Enter)
	b.waitText("rename that member first")
	b.fill("New name", "laptop"+kb.Enter)
	b.dismiss("is now called laptop")
	wantText(b.t, admin.CLI("members"), "laptop", "db,web")
}

func editPolicy(b browser, admin, laptop *lab.Daemon) {
	t := b.t
	b.choose("Policy")
	b.waitText("In force: no policy")
	// The page is kept from hearing of any later policy.
	const ask = `import("/assets/session.js").then((s) => s.ask("policy")).then(JSON.stringify)`
	answer(b, "/session/policy", json.RawMessage(run(b, ask, chromedp.Evaluate[string](ask, chromedp.EvalAwaitPromise))))
	const rule = "rules:\n- {from: hub, to: tag:db, ports: 22/tcp}\n"
	for text, mistake := range map[string]string{
		rule + "- {from: nobody, to: hub}":         `no member is called "nobody"`,
		rule + "}":                                 "must be YAML",
		rule + "tests: {from: hub, allow: hub:80}": "test failed",
	} {
		b.paste("The policy", text)
		b.waitText(mistake)
		b.check(`document.querySelector(".mark") && !document.querySelector(".review").checkVisibility()`)
		if mistake == "test failed" {
			b.choose("Line 3")
			b.check(fmt.Sprintf("document.activeElement.selectionStart === %d", len(rule)))
			b.fits("policy-mistake")
		}
	}
	b.paste("The policy", rule+"grants: {gateways: hub}\n")
	b.waitText("What would change", "lost", "all other packets")

	// Another admin is quicker.
	b.reach("Apply the policy")
	const theirs = "rules:\n- {from: any, to: any, protocol: icmp}"
	admin.CLI("policy", "apply", admin.Host.WriteFile("policy.yaml", theirs))
	b.press(kb.Enter)
	b.waitText("the policy has changed since this edit began, so nothing was applied")
	b.proxy.answers.Delete("/session/policy")
	b.do(chromedp.Reload())
	b.waitText("Your text would undo that change")
	b.fits("policy-conflict")
	if inForce := admin.CLI("policy", "show"); inForce != theirs {
		t.Errorf("the other admin's policy was overwritten with %q", inForce)
	}
	b.choose("Keep my text")
	b.wait(`/gained.*hub.*laptop.*22\/tcp.*lost.*icmp/.test(document.querySelector(".review").textContent)`)
	b.choose("The lines that change")
	b.reach("Apply the policy")
	b.fits("policy-review")
	b.script(`dispatchEvent(new Event("resize"))`) // which redraws the view
	b.waitText("-- {from: any, to: any, protocol: icmp}")
	b.press(kb.Enter)
	b.waitText("applied version 2", "In force: version 2")
	wantText(t, admin.CLI("policy", "check", "hub", "laptop:22"), "allowed by rule 1")

	b.choose("Access")
	b.waitText("tag:db", "22/tcp", "line 2")
	b.fits("access")
	b.reach("From")
	b.press("l")
	b.waitText("No rule allows anything")
	b.check(fmt.Sprintf("location.search.includes(%q)", laptop.ID()))
	b.choose("Manage")
}

func chooseExit(b browser, d *lab.Daemon, name string) {
	b.choose("Exit", "Use "+name, "Use this exit")
	b.dismiss("is in effect")
	b.waitText("This host reaches the internet through " + name)
	b.fits("exit")
	wantText(b.t, d.CLI("status", "--json"), `"exit_node"`)
	b.choose("Use no exit", "Use no exit")
	b.dismiss("is in effect")
	b.waitText("by its own connection")
}

// pin admits that many keys which never run, signed as `members add` would.
func pin(t *testing.T, admin *lab.Daemon, count int) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	var snapshot trust.Snapshot
	text, err := admin.Request(http.MethodGet, "/api/roster", "")
	check(err)
	check(json.Unmarshal([]byte(text), &snapshot))
	directory, err := snapshot.Open()
	check(err)
	key, err := state.Slot{Folder: filepath.Dir(admin.StateFiles("control.sock")[0])}.ReadIdentity()
	check(err)
	signer, err := directory.Roster().Admin(key, time.Now())
	check(err)
	for i := range count {
		_, public, err := crypto.GenerateEd25519Key(nil)
		check(err)
		id, err := peer.IDFromPublicKey(public)
		check(err)
		s, err := signer.Pin(id, fmt.Sprint("a-host-with-a-name-that-is-longer-than-a-phone-is-wide-", i+1), []string{fmt.Sprint("team", i%10)})
		check(err)
		_, err = admin.Request(http.MethodPost, "/api/roster", string(s.Text()))
		check(err)
	}
}

func TestManagingALongRoster(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	admin := startAdmin(l.Host("hub", l.Internet()).Daemon())
	pin(t, admin, *rosterSize-1)
	b, _ := openDashboard(t, l, admin)
	look := func(name string) {
		b.fits(name + "-wide")
		b.do(chromedp.EmulateViewport(320, 640))
		b.wait("innerWidth === 320")
		b.fits(name + "-narrow")
		b.do(chromedp.EmulateViewport(1240, 800))
		b.wait("innerWidth === 1240")
	}
	b.choose("Manage")
	b.wait(`document.querySelectorAll("tbody tr").length === 100`)
	look("roster")
	last := fmt.Sprint("wide-", *rosterSize-1)
	b.fill("Filter the members", last)
	b.wait(`document.querySelectorAll("tbody tr").length === 1`)
	b.choose("Tag a-host")
	b.fill("Tags", "db"+kb.Enter)
	look("tag")
	b.dismiss(last)

	b.choose("Policy")
	b.waitText("In force: no policy")
	b.paste("The policy", "rules:\n- {from: any, to: tag:db, ports: 5432/tcp}\n- {from: tag:team1, to: tag:team2}\n")
	b.waitText("What would change", "others")
	look("review")
	b.choose("Apply the policy")
	b.waitText("applied version 1")
	b.choose("Audit trail")
	b.wait(`document.querySelectorAll("tbody tr").length === 100`)
	look("trail")
	b.choose("Access")
	b.waitText("5432/tcp", last, fmt.Sprintf("and %d others", *rosterSize-12))
	look("rules")
}
