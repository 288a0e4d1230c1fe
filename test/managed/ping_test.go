package managed

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/lab"
)

// question is a port to try, and what must be said of it.
type question struct {
	target  string
	verdict types.Verdict
	status  int
	words   []string
}

func asked(target string, verdict types.Verdict, status int, words ...string) question {
	return question{target, verdict, status, words}
}

// ask puts the questions all at once, since each silence takes seconds.
func ask(t *testing.T, d *lab.Daemon, questions ...question) map[string]types.Diagnosis {
	t.Helper()
	results := make([]lab.Result, len(questions))
	var all sync.WaitGroup
	for i, q := range questions {
		all.Go(func() { results[i] = d.Try("ping", "--json", q.target) })
	}
	all.Wait()
	answers := map[string]types.Diagnosis{}
	for i, q := range questions {
		var got types.Diagnosis
		if err := json.Unmarshal([]byte(results[i].Stdout), &got); err != nil || got.Verdict != q.verdict || results[i].Code != q.status {
			t.Errorf("%s from %s: want %s and status %d, got %v", q.target, d.Host.Name, q.verdict, q.status, results[i])
			continue
		}
		wantText(t, results[i].Stdout, q.words...)
		answers[q.target] = got
	}
	return answers
}

// waitVerdict waits for the effect of a change that has to spread.
func waitVerdict(l *lab.Lab, d *lab.Daemon, target string, verdict types.Verdict) {
	l.Wait(fmt.Sprintf("%s to be %s for %s", target, verdict, d.Host.Name), lab.Patience, func() bool {
		return strings.Contains(d.Try("ping", "--json", target).Stdout, fmt.Sprintf(`"verdict":%q`, verdict))
	})
}

// paste runs the commands that a diagnosis has suggested.
func paste(t *testing.T, h *lab.Host, commands []string) {
	t.Helper()
	if len(commands) == 0 {
		t.Errorf("no command was suggested for %s", h.Name)
	}
	for _, command := range commands {
		h.Run("sh", "-c", strings.TrimPrefix(command, "sudo "))
	}
}

func TestPingNamesWhatIsInTheWayOfAPort(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("iptables", "iptables-legacy")
	laptop := l.Host("laptop", l.Internet()).Start()
	db := l.Host("db", l.Internet()).Daemon(laptop.Bootstrap(), "--allow-inbound", "1-99")
	ci := l.Host("ci", l.Internet()).Daemon(laptop.Bootstrap(), "--userspace", "--userspace-forward", "22,23")
	l.StartAll(db, ci)
	for _, port := range []int{22, 30, 31, 32, 33, 34, 35, 36, 37, 38, 100} {
		serveEcho(db.Host, fmt.Sprint(":", port))
	}
	serveEcho(ci.Host, "127.0.0.1:22")
	serveEcho(db.Host, "127.0.0.1:24")
	serveEcho(db.Host, at(db.Host.IPv4(), 25))
	db.Host.Listen("tcp4", ":26")
	db.Host.Listen("tcp6", ":27")
	db.Host.ListenPacket("udp", "127.0.0.1:54")
	db.Host.ListenPacket("udp", ":55")
	serveEcho(db.Host, "127.0.0.1:29")
	db.Host.Firewall("input", "tcp dport { 29, 30 } drop", "tcp dport 31 reject", "tcp dport 32 reject with tcp reset", "tcp dport 33 reject with icmpx admin-prohibited")
	db.Host.Run("iptables", "-A", "INPUT", "-p", "tcp", "--dport", "37", "-j", "DROP")
	db.Host.Run("iptables-legacy", "-A", "INPUT", "-p", "tcp", "--dport", "38", "-j", "REJECT")
	laptop.Host.Firewall("output", "tcp dport 34 drop", "tcp dport 35 reject")
	laptop.Host.Firewall("input", "tcp sport 36 drop")
	v4, v6 := db.IPv4(), db.IPv6()
	laptop.IPv4()
	ci.IPv4()
	l.WaitSettled(lab.Patience, laptop, db, ci)
	waitVerdict(l, laptop, at(v4, 22), types.VerdictOpen)
	waitVerdict(l, laptop, at(ci.IPv4(), 22), types.VerdictOpen)
	waitVerdict(l, ci, at(v4, 22), types.VerdictOpen)
	db.CLI("dns", "add", "docs", v6.String())
	waitVerdict(l, laptop, "docs:22", types.VerdictOpen)

	ask(t, laptop,
		asked("nobody:22", types.VerdictNoName, 2, "nobody"),
		asked("192.168.50.1:22", types.VerdictNoRoute, 4, "--advertise-routes"),
		asked("db:100", types.VerdictDenied, 5, "--allow-inbound"),
		asked("DB.edgevpn.internal:ssh", types.VerdictOpen, 0, v4.String()),
		asked(at(v6, 22), types.VerdictOpen, 0),
		asked("docs:22", types.VerdictOpen, 0, v6.String()),
		asked(db.ID()[:20]+":22", types.VerdictOpen, 0, v4.String()),
		asked("db:23", types.VerdictNotListening, 8, "nothing listens on port 23/tcp of db"),
		asked("db:24", types.VerdictLoopback, 8),
		asked("db:25", types.VerdictNotListening, 8, "another address"),
		asked(at(v6, 26), types.VerdictNotListening, 8, "IP version"),
		asked("db:27", types.VerdictOpen, 0, "not open over IPv4"),
		asked("db:53/udp", types.VerdictNotListening, 8),
		asked("db:54/udp", types.VerdictLoopback, 8),
		asked("ci:23", types.VerdictNotListening, 8, "nothing listens behind it"),
		asked("ci:24", types.VerdictNotListening, 8, "--userspace-forward 24"))
	var fromUserspace sync.WaitGroup
	fromUserspace.Go(func() {
		ask(t, ci, asked("db:24", types.VerdictLoopback, 8), asked(at(v6, 30), types.VerdictDropped, 7), asked("db:31", types.VerdictRejected, 7))
	})
	answers := ask(t, laptop,
		asked(at(v4, 29), types.VerdictDropped, 7),
		asked(at(v4, 30), types.VerdictDropped, 7),
		asked("db:31", types.VerdictRejected, 7),
		asked(at(v6, 31), types.VerdictRejected, 7),
		asked("db:32", types.VerdictRejected, 7, "a program listens"),
		asked("db:33", types.VerdictRejected, 7),
		asked(at(v4, 34), types.VerdictLocalFirewall, 6, "nothing entered the tunnel"),
		asked("db:35", types.VerdictLocalFirewall, 6),
		asked(at(v4, 36), types.VerdictLocalFirewall, 6, "drops the reply"),
		asked("db:37", types.VerdictDropped, 7, "sudo iptables -I", "it is open at ["),
		asked("db:38", types.VerdictRejected, 7, "sudo iptables-legacy -I"),
		asked("db:55/udp", types.VerdictNoAnswer, 9))
	fromUserspace.Wait()

	paste(t, laptop.Host, answers[at(v4, 34)].Commands)
	for _, target := range []string{at(v4, 30), "db:37", "db:38"} {
		paste(t, db.Host, answers[target].Commands)
	}
	ask(t, laptop, asked("db:30", types.VerdictOpen, 0), asked("db:34", types.VerdictOpen, 0), asked("db:37", types.VerdictOpen, 0), asked("db:38", types.VerdictOpen, 0))
	wantText(t, laptop.Try("ping", "db:24").Stdout, "pong from db: ", "loopback-only: the program on port 24/tcp of db", "fix: have the server listen on "+v4.String())
	for target, reason := range map[string]string{"db:0": "no port", "db:70000": "no port", "db:22/sctp": "no host and port", "laptop:22": "this node"} {
		wantFailure(t, laptop.Try("ping", target), reason)
	}

	db.Host.Run("ip", "route", "add", laptop.IPv4().String(), "dev", "eth0")
	ask(t, db, asked(at(laptop.IPv4(), 22), types.VerdictNoRoute, 4, "on eth0"))
	wantText(t, db.CLI("netcheck"), "problem: packets do not enter the tunnel for laptop")
}

func TestPingTellsAbsenceFromRefusal(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	laptop := l.Host("laptop", l.Internet()).Start()
	db := l.Host("db", l.Internet()).Start(laptop.Bootstrap())
	cut := l.Host("cut", l.Internet()).Start(laptop.Bootstrap())
	shy := l.Host("shy", l.Internet()).Start(db.Bootstrap(), "--block-peers", laptop.ID())
	for _, d := range []*lab.Daemon{laptop, db, cut, shy} {
		d.IPv4()
	}
	l.WaitSettled(lab.Patience, laptop, db, cut, shy)
	waitVerdict(l, laptop, "shy:22", types.VerdictDenied)
	// Only a dial that gets as far as the hello shows the refusal.
	l.Wait("a plain ping to name the refusal", lab.Patience, func() bool {
		return strings.Contains(laptop.Try("ping", "shy").Stderr, "shy is up, but does not admit this node")
	})
	ask(t, shy, asked("laptop:22", types.VerdictDenied, 5, "--block-peers"))

	before := time.Now().Add(-time.Minute)
	db.Stop()
	waitVerdict(l, laptop, "db:22", types.VerdictOffline)
	cut.Host.Link().Drop("") // not before, since the news of the stop may travel through it
	answers := ask(t, laptop, asked("db:22", types.VerdictOffline, 3, "stopped", "last heard at"), asked("cut:22", types.VerdictNoPath, 4, "netcheck"))
	if heard := answers["db:22"].LastHeard; heard.Before(before) || heard.After(time.Now()) {
		t.Errorf("db was last heard at %v", heard)
	}
	wantFailure(t, laptop.Try("ping", "db"), "db is offline")
}

func TestPingNamesTheMissingRule(t *testing.T) {
	w := newWorld(t)
	w.Require("ping")
	office := w.LAN(lab.Subnet("192.168.5.0/24"))
	printer := w.Host("printer", office)
	serveEcho(printer, ":80")
	printer.Firewall("input", "tcp dport 82 reject", "tcp dport 83 drop")
	host := w.Host("db", office)
	host.Attach(w.Internet())
	serveEcho(host, ":22")
	serveEcho(host, "127.0.0.1:24")
	db := host.Daemon("--advertise-routes", "192.168.5.0/24")
	db.Token = w.invite()
	laptop := w.daemon("laptop", w.invite(), "--accept-routes")
	w.join(db, laptop)
	w.confirm(db)
	guest := w.daemon("partner", w.invite("--guest", "--via", w.admin.ID())).Start()
	guest.IPv4()
	policy := "grants: {routes: {192.168.5.0/24: db}}\nrules:\n  - {from: admin, to: db}\n"
	w.apply(w.admin, policy, db, laptop)
	atPrinter := func(port uint16) string { return at(printer.IPv4(), port) }
	waitVerdict(w.Lab, laptop, atPrinter(80), types.VerdictDenied)
	waitVerdict(w.Lab, laptop, "db:22", types.VerdictDenied)
	waitVerdict(w.Lab, db, "partner:22", types.VerdictDenied)
	waitVerdict(w.Lab, w.admin, atPrinter(80), types.VerdictNoRoute)

	// No admin has confirmed the laptop's name, so its rule must not use that.
	answers := ask(t, laptop,
		asked("db:22", types.VerdictDenied, 5, fmt.Sprintf("{from: %s, to: db, ports: 22/tcp}", laptop.ID())),
		asked("db:24", types.VerdictDenied, 5),
		asked(atPrinter(80), types.VerdictDenied, 5))
	ask(t, guest, asked("db:22", types.VerdictNoName, 2, "a guest knows only", guest.ID()))
	wantFailure(t, db.Try("ping", "partner"), "no access rule lets db reach partner")
	plain := laptop.Try("ping", "-c", "1", "--json", "db")
	var pong types.Pong
	if err := json.Unmarshal([]byte(plain.Stdout), &pong); err != nil || !plain.OK() {
		t.Fatalf("%v: %v", err, plain)
	}
	wantText(t, laptop.Try("ping", "-c", "1", "db").Stderr, "db is up, but no access rule", pong.Rule)
	wantText(t, laptop.Host.Try("ping", "-n", "-c1", "-w20", db.IPv4().String()).Stdout, "Packet filtered")

	for _, rule := range []string{
		answers["db:22"].Rule, answers[atPrinter(80)].Rule, pong.Rule,
		fmt.Sprintf("{from: %s, to: 192.168.5.0/24, ports: 81-83}", laptop.ID()), fmt.Sprintf("{from: %s, to: db, ports: [24, 26]}", guest.ID()),
	} {
		policy += "  - " + rule + "\n"
	}
	host.Firewall("input", "tcp dport 26 reject")
	w.apply(w.admin, policy, db, laptop)
	waitVerdict(w.Lab, laptop, "db:22", types.VerdictOpen)
	waitVerdict(w.Lab, laptop, atPrinter(80), types.VerdictOpen)
	waitVerdict(w.Lab, guest, at(db.IPv4(), 24), types.VerdictLoopback)
	laptop.Host.WaitPing(db.IPv4(), lab.Patience)
	ask(t, laptop,
		asked("db:24", types.VerdictDenied, 5),
		asked(atPrinter(81), types.VerdictRefused, 9),
		asked(atPrinter(82), types.VerdictRejected, 7, printer.IPv4().String()),
		asked(atPrinter(83), types.VerdictNoAnswer, 9, "db took the attempt"),
		asked(at(netip.MustParseAddr("192.168.6.1"), 80), types.VerdictNoRoute, 4))
	ask(t, w.admin, asked(atPrinter(80), types.VerdictNoRoute, 4, "db offers a route", "--accept-routes"))
	answers = ask(t, guest, asked(at(db.IPv4(), 22), types.VerdictDenied, 5, guest.ID()), asked(at(db.IPv4(), 26), types.VerdictRejected, 7))
	if told := answers[at(db.IPv4(), 26)].Commands; told != nil {
		t.Errorf("a guest was told of the firewall's chains: %q", told)
	}
}

func TestNetcheckExaminesTheHost(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	host := l.Host("laptop", l.LAN(lab.Subnet("192.168.7.0/24")))
	laptop := host.Start()
	laptop.IPv4()
	checks := func(topic types.Topic) (found []types.Check) {
		var report types.Netcheck
		if err := json.Unmarshal([]byte(laptop.CLI("netcheck", "--json")), &report); err != nil {
			t.Fatal(err)
		}
		for _, c := range report.Checks {
			if c.Topic == topic {
				found = append(found, c)
			}
		}
		return found
	}
	wantFirewall := func(result types.Result, words string) []string {
		t.Helper()
		found := checks(types.TopicFirewall)
		if found[0].Result != result || !strings.Contains(found[0].Message, words) {
			t.Errorf("want %s with %q, got %+v", result, words, found)
		}
		return found[0].Commands
	}
	wantFirewall(types.ResultOK, "no input or output chain")
	for _, hook := range [][2]string{{"input", "iifname"}, {"output", "oifname"}} {
		undo := host.Firewall(hook[0], hook[1]+" edgevpn0 drop")
		paste(t, host, wantFirewall(types.ResultProblem, "refuses all connections"))
		wantFirewall(types.ResultOK, "")
		undo()
	}
	undo := host.Firewall("input", "tcp dport 22 drop")
	wantFirewall(types.ResultNote, "may refuse some")
	undo()
	undo = host.Firewall("input", "ct state established,related accept", "tcp dport 22 accept", "drop")
	paste(t, host, wantFirewall(types.ResultNote, "by edgevpn0, but for those that its rules allow"))
	wantFirewall(types.ResultNote, "need UDP port")
	undo()

	ufw := host.UFW()
	host.Run("sh", "-ec", ufw+" --force enable")
	for _, command := range wantFirewall(types.ResultNote, "ufw for IPv4 refuses connections that come in by edgevpn0") {
		host.Run("sh", "-ec", strings.Replace(command, "sudo ufw", ufw, 1))
	}
	wantFirewall(types.ResultNote, "ufw for IPv4 may refuse some")

	l.Wait("the node's own name to resolve", lab.Patience, func() bool { return checks(types.TopicDNS)[0].Result == types.ResultOK })
	wantText(t, laptop.CLI("netcheck"), "laptop.edgevpn.internal resolves through /etc/hosts", "none overlap", "every live member runs")
}
