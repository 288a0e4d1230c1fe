// Package zones checks hosted DNS zones on real daemons, with BIND's tools and NSD as the judges.
package zones

import (
	_ "embed" // the sample zone
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const origin = "corp.example"

//go:embed testdata/corp.example.zone
var sample string

// world is three nodes that serve zones on port 53, and a host that is no member.
type world struct {
	*lab.Lab
	t       *testing.T
	nodes   []*lab.Daemon
	owner   *lab.Daemon
	client  *lab.Host
	keyFile string // on the client
	secret  string
	// recovery is what `network create` has said beside the token.
	recovery string
}

// newWorld has the first node import the sample, and make all three its writers and servers.
func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{Lab: lab.New(t), t: t}
	w.Require("dig", "delv", "nsupdate", "named-checkzone", "dnssec-verify")
	w.nodes = w.Cluster(3, "--zone-listen", ":53")
	w.owner, w.client = w.nodes[0], w.Host("client", w.Internet())
	w.WaitSettled(lab.Patience, w.nodes...)
	w.owner.CLI("zone", "import", origin, w.owner.Host.WriteFile("zone", "\ufeff"+strings.ReplaceAll(sample, "\n", "\r\n")))
	return w
}

// share makes every node a writer and a server, and gives the client a TSIG key.
func (w *world) share() {
	for _, d := range w.nodes[1:] {
		w.owner.CLI("zone", "writer", "add", origin, d.Host.Name)
		w.owner.CLI("zone", "server", "add", origin, d.ID())
	}
	key := w.owner.CLI("zone", "key", "add", origin, "acme")
	w.keyFile, w.secret = w.client.WriteFile("acme.key", key), strings.Split(key, `"`)[3]
	w.converge()
}

// converge waits until all nodes have one ledger, and serve one serial.
func (w *world) converge() {
	w.t.Helper()
	w.WaitSettled(2*lab.Patience, w.nodes...)
	w.Wait("one serial", lab.Patience, func() bool {
		first := w.serial(w.owner.Host)
		return first != 0 && !slices.ContainsFunc(w.nodes, func(d *lab.Daemon) bool { return w.serial(d.Host) != first })
	})
}

func (w *world) serial(server *lab.Host) uint32 {
	w.t.Helper()
	for _, rr := range w.ask(server, "udp", question(origin+".", dns.TypeSOA)).Answer {
		if soa, ok := rr.(*dns.SOA); ok {
			return soa.Serial
		}
	}
	return 0
}

func question(name string, kind uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name, kind) }

// ask sends a query from the client.
func (w *world) ask(server *lab.Host, network string, query *dns.Msg) *dns.Msg {
	w.t.Helper()
	conn, err := w.client.DialContext(w.t.Context(), network, netip.AddrPortFrom(server.IPv4(), 53).String())
	if err != nil {
		w.t.Fatal(err)
	}
	defer conn.Close()
	answer, _, err := (&dns.Client{Timeout: lab.Patience}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	if err != nil {
		w.t.Fatalf("%v from %s: %v", query.Question, server.Name, err)
	}
	return answer
}

func at(d *lab.Daemon) string { return "@" + d.Host.IPv4().String() }

// dig runs dig on the client.
func (w *world) dig(d *lab.Daemon, args ...string) string {
	w.t.Helper()
	return w.client.Run("dig", append([]string{at(d), fmt.Sprint("+timeout=", int(lab.Patience/time.Second/3))}, args...)...)
}

// transfer returns the zone as a node hands it to the holder of the key.
func (w *world) transfer(d *lab.Daemon) string {
	w.t.Helper()
	var records strings.Builder
	for line := range strings.Lines(w.dig(d, "-k", w.keyFile, "+noall", "+answer", origin, "AXFR") + "\n") {
		if strings.HasPrefix(line, ";") {
			w.t.Fatalf("the transfer from %s: %s", d.Host.Name, line)
		}
		records.WriteString(line)
	}
	return records.String()
}

// nsupdate sends one update to a node.
func (w *world) nsupdate(d *lab.Daemon, script string, flags ...string) lab.Result {
	w.t.Helper()
	path := w.client.WriteFile("update", fmt.Sprintf("server %s\n%s\nsend\n", d.Host.IPv4(), script))
	return w.client.Try("nsupdate", append(flags, path)...)
}

func (w *world) update(d *lab.Daemon, script string, flags ...string) {
	w.t.Helper()
	if result := w.nsupdate(d, script, append(flags, "-k", w.keyFile)...); !result.OK() {
		w.t.Fatalf("%s on %s: %v", script, d.Host.Name, result)
	}
}

func mustContain(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func mustFail(t *testing.T, result lab.Result, part string) {
	t.Helper()
	if result.OK() {
		t.Errorf("it succeeded: %v", result)
	}
	mustContain(t, result.Stdout+result.Stderr, part)
}
