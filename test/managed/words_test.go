package managed

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// reference is read before the tests enter their sandbox. internal/cli holds it equal to the help.
var reference = func() string {
	flags, _ := os.ReadFile("../../docs/reference/flags.md")
	commands, _ := os.ReadFile("../../docs/reference/commands.md")
	return string(flags) + string(commands)
}()

var (
	commandLine = regexp.MustCompile("^`edgevpn ([a-z -]*[a-z])([^`]*)`: (.*)")
	memberFlag  = regexp.MustCompile("^\\| `(--[a-z-]+) MEMBER")
)

// memberTakers lists the commands with a MEMBER among their operands, and as "COMMAND --FLAG" the flags that take one.
func memberTakers() (all []string) {
	command := ""
	for line := range strings.Lines(reference) {
		if m := commandLine.FindStringSubmatch(line); m != nil {
			if command = m[1]; strings.Contains(m[2], "MEMBER") {
				all = append(all, command)
			}
		} else if m := memberFlag.FindStringSubmatch(line); m != nil {
			all = append(all, strings.TrimSpace(command+" "+m[1]))
		}
	}
	return all
}

// formsOf returns all that commands print for a member that publishes the name docs.
func formsOf(d *lab.Daemon) []string {
	name, id := d.Host.Name, d.ID()
	return []string{name, name + ".edgevpn.internal", "docs", d.IPv4().String(), d.IPv6().String(), id[:16], "…" + id[len(id)-6:]}
}

// use is a command line with @ for a member and # for a number of its own, and what it prints if that member is the right one.
type use struct {
	taker string // as memberTakers has it
	on    *lab.Daemon
	line  string
	want  string
}

func (u use) try(t *testing.T, forms []string) {
	t.Helper()
	for i, form := range forms {
		r := u.on.Try(strings.Fields(strings.NewReplacer("@", form, "#", fmt.Sprint(i)).Replace(u.line))...)
		if !regexp.MustCompile(u.want).MatchString(r.Stdout + r.Stderr) {
			t.Errorf("%s with %s: want %s, got %v", u.line, form, u.want, r)
		}
	}
}

func TestEveryCommandTakesEveryFormOfAMember(t *testing.T) {
	w := newWorld(t)
	site := w.Host("site", w.Internet())
	serveEcho(site, ":7")
	admin, user := w.admin, w.daemon("user", w.invite())
	hub := w.daemon("hub", w.invite(), "--advertise-exit", "--egress", "--egress-allow", site.IPv4().String())
	w.join(hub, user)
	id := hub.ID()
	w.confirm(hub)
	admin.CLI("admin", "add", id) // so that a name which it publishes has an admin's word
	hub.CLI("dns", "add", "docs")
	w.apply(admin, "rules:\n  - {from: hub, to: any}\n  - {from: any, to: [hub, internet]}\ngrants: {gateways: any, zones: {example: any}}\n", hub, user)
	w.WaitSettled(lab.Patience, admin, hub, user)
	for _, d := range []*lab.Daemon{admin, hub, user} {
		w.Wait("the published name on "+d.Host.Name, lab.Patience, func() bool { return d.Try("whois", "docs").OK() })
	}
	forms := formsOf(hub)
	roster := admin.Host.WriteFile("roster.json", admin.CLI("policy", "roster"))
	file := admin.Host.WriteFile("shown.yaml", admin.CLI("policy", "show"))
	const undo = " --undo --dry-run --since 1d"
	// After a theft not even an admin's word for a published name will do, and a script is told whose it is.
	asks := "|" + id + `.* publishes "docs"`
	isRevoked, stays := id+`.*revoked`+asks, `OUTCOME`+asks

	uses := []use{
		{"ping", admin, "ping -c 1 @", "pong from hub"},
		{"whois", user, "whois @", id},
		{"policy check", admin, "policy check @ admin:22", "allowed by rule 1"},
		{"policy check", admin, "policy check admin @:22", "allowed by rule 2"},
		{"policy check", admin, "policy check --roster " + roster + " " + file + " @ admin:22", "allowed by rule 1"},
		{"members add", admin, "members add @", id + `\) is a member`},
		{"admin add", admin, "admin add @", id + `\) is an admin`},
		{"revoke", hub, "revoke @", "that is this node"},
		{"admin remove", admin, "admin remove @" + undo, isRevoked},
		{"admin remove --keep", admin, "admin remove " + id + " --keep @" + undo, stays},
		{"admin remove --drop", admin, "admin remove " + id + " --drop @" + undo, isRevoked},
		{"admin recover", admin, "admin recover --dry-run @", isRevoked},
		{"admin recover --keep", admin, "admin recover --dry-run --since 1d --keep @", stays},
		{"admin recover --drop", admin, "admin recover --dry-run --drop @", isRevoked},
		{"zone create --writer", admin, "zone create w#.example --writer @", "created"},
		{"zone create --server", admin, "zone create s#.example --server @", "created"},
		{"zone writer add", admin, "zone writer add s#.example @ --json", `"writers": \[\s*"` + id},
		{"zone server add", admin, "zone server add w#.example @ --json", `"servers": \[\s*"` + id},
		{"zone writer remove", admin, "zone writer remove w#.example @ --json", `"writers": \[\]`},
		{"zone server remove", admin, "zone server remove s#.example @ --json", `"servers": \[\]`},
		{"zone handover", admin, "zone handover w#.example @ --json", `"(owner|offered_to)": "` + id},
		{"device add --exit-node", admin, "device add phone# --endpoint " + admin.Host.IPv4().String() + " --exit-node @", `0\.0\.0\.0/0`},
		{"ca grant", admin, "ca grant site# @", id},
		{"set --accept-routes-from", user, "set --accept-routes-from @", `accept-routes-from +\S+ +set`},
		{"set --exit-node", user, "set --exit-node @", `exit-node +\S+ +set`},
		{"members rename", admin, "members rename @ hub", id + `\) is now called hub`},
		{"invite --replace", admin, "invite --replace @", "that member is an admin"},
		{"invite --via", admin, "invite --guest --via @", `through "hub \(` + id},
	}
	tried := []string{"proxy --exit", "--exit-node", "--accept-routes-from", "network convert --drop"} // the last has a test of its own
	for i, form := range forms {
		proxy := beside(user, "proxy", "--exit", form)
		proxy.WaitLog("listening", lab.Patience)
		if _, status := connectThrough(t, user.Host, at(site.IPv4(), 7)); status != 200 {
			t.Errorf("proxy --exit %s answers %d", form, status)
		}
		proxy.Stop()
		user.CLI("device", "add", fmt.Sprint("tablet", i), "--endpoint", user.Host.IPv4().String())
	}
	for i, form := range []func(device) string{
		func(d device) string { return d.Name + ".edgevpn.internal" }, func(d device) string { return d.Addresses[0] },
		func(d device) string { return "…" + d.ID[len(d.ID)-6:] },
	} {
		name := fmt.Sprint("tablet", i)
		if user.CLI("device", "remove", form(findDevice(t, user, name))); findDevice(t, user, name).ID != "" {
			t.Errorf("%s is still there", name)
		}
	}
	for _, u := range uses {
		u.try(t, forms)
		tried = append(tried, u.taker)
	}
	user.Args = []string{"--exit-node", "docs", "--accept-routes-from", id[:16]} // both ask node.FindMember, as the proxy has
	user.Restart()
	w.Wait("the exit", lab.Patience, func() bool { return regexp.MustCompile(`internet +hub +in-use`).MatchString(user.CLI("status")) })
	all := memberTakers()
	if len(all) < len(uses)/2 {
		t.Errorf("the reference gives only %q", all)
	}
	for _, taker := range all {
		if !slices.Contains(tried, taker) {
			t.Errorf("nothing here tries %s", taker)
		}
	}
}

type device struct {
	ID, Name  string
	Addresses []string
}

func findDevice(t *testing.T, gateway *lab.Daemon, name string) device {
	var all []device
	if err := json.Unmarshal([]byte(gateway.CLI("device", "list", "--json")), &all); err != nil {
		t.Fatal(err)
	}
	if i := slices.IndexFunc(all, func(d device) bool { return d.Name == name }); i >= 0 {
		return all[i]
	}
	return device{}
}

func TestConvertTakesEveryFormOfAMember(t *testing.T) {
	t.Parallel()
	w := &world{Lab: lab.New(t), t: t, path: "direct"}
	w.admin = w.host("admin").Start()
	stranger := w.host("stranger").Daemon(w.admin.Bootstrap())
	w.join(stranger)
	stranger.CLI("dns", "add", "docs")
	w.Wait("the published name", lab.Patience, func() bool { return w.admin.Try("whois", "docs").OK() })
	wantFailure(t, w.admin.Try("network", "convert"), stranger.ID())
	for _, form := range formsOf(stranger) {
		r := w.admin.Try("network", "convert", "--drop", form)
		if wantFailure(t, r, "nothing was changed"); strings.Contains(r.Stdout+r.Stderr, stranger.ID()) {
			t.Errorf("--drop %s leaves it in: %v", form, r)
		}
	}
}

func TestNamesakesAreToldApartAndLogged(t *testing.T) {
	w := newWorld(t)
	wantEmptyLists(t, w.admin)
	first := w.daemon("runner", w.invite())
	w.join(first)
	second := w.daemon("second", w.invite(), "--name", "runner")
	w.join(second)
	var label string
	w.Wait("status to tell them apart", lab.Patience, func() bool {
		label = regexp.MustCompile(`runner-\w{6}`).FindString(w.admin.CLI("status"))
		return label != ""
	})
	kept, revoked := first, second
	if strings.Contains(w.admin.CLI("whois", label), first.ID()) {
		kept, revoked = second, first
	}

	// One publishes a name for the other.
	kept.CLI("dns", "add", "docs", revoked.IPv4().String())
	w.Wait("the published name", lab.Patience, func() bool { return w.admin.Try("whois", "docs").OK() })
	wantText(t, w.admin.CLI("ping", "-c", "1", "--json", "docs"), revoked.ID())
	for _, command := range []string{"revoke", "members add", "admin add"} {
		for _, word := range []string{"runner", "docs", "12D3KooW"} {
			r := w.admin.Try(append(strings.Fields(command), word)...)
			wantFailure(t, r, first.ID())
			wantFailure(t, r, second.ID())
		}
	}

	w.apply(w.admin, "rules: [{from: any, to: internet, ports: 443}]\n")
	wantText(t, w.admin.CLI("policy", "check", label, "internet:443"), "allowed by rule 1")
	wantFailure(t, w.admin.Try("policy", "check", label, "internet:80"), "denied")

	wantText(t, w.admin.CLI("revoke", label), "revoked runner ("+revoked.ID())
	wantText(t, w.admin.CLI("revoke", label), "is revoked already")
	for _, message := range []string{"peer left", "a member was removed"} {
		w.admin.WaitLog(message+"\t"+`{"name": "runner", "id": "`+revoked.ID(), lab.Patience)
	}
}

// wantEmptyLists runs every command that lists, in a network where next to nothing has happened.
func wantEmptyLists(t *testing.T, d *lab.Daemon) {
	operands := map[string]string{"ledger list": "unused", "zone record list": "office.example unused"}
	run := func(command string) {
		out := d.CLI(strings.Fields(command + " --json " + operands[command])...)
		if !json.Valid([]byte(out)) || strings.Contains(out, "null") {
			t.Errorf("%s --json prints %s", command, out)
		}
	}
	ran := 0
	for line := range strings.Lines(reference) {
		if m := commandLine.FindStringSubmatch(line); m != nil && strings.HasPrefix(m[3], "list ") && m[2] != " COMMAND" && m[1] != "zone record list" {
			run(m[1])
			ran++
		}
	}
	if ran < 8 {
		t.Errorf("the reference has only %d commands that list", ran)
	}
	d.CLI("policy", "apply", d.Host.WriteFile("zones.yaml", "grants: {zones: {example: any}}\n"))
	d.CLI("zone", "create", "office.example")
	run("zone record list")
}
