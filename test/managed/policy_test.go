package managed

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const pingOnly = `rules:
  - {from: any, to: any, protocol: icmp}
`

func TestRulesFilterPackets(t *testing.T) {
	onEachPath(t, func(t *testing.T, w *world) {
		// The weakest mode of ownership must change nothing.
		db, dev := w.daemon("db", w.invite(), "--ownership=off"), w.daemon("laptop", w.invite("--tag", "dev"))
		w.join(db, dev)
		w.confirm(db)
		w.waitPath(dev, db)
		for _, h := range []*lab.Host{db.Host, dev.Host} {
			serveEcho(h, ":22")
			serveEcho(h, ":5432")
		}
		ssh := wantOpen(t, w.Lab, dev.Host, at(db.IPv4(), 22))
		sql := wantOpen(t, w.Lab, dev.Host, at(db.IPv4(), 5432))

		w.apply(w.admin, "rules:\n  - {from: tag:dev, to: db, ports: [5432/tcp, 53-54/udp]}\n", db, dev)
		if echoes(ssh, silence) {
			t.Error("a flow has outlived the rules that allowed it")
		}
		if !echoes(sql, lab.Patience) {
			t.Error("the policy broke a flow that it allows")
		}
		wantOpen(t, w.Lab, dev.Host, at(db.IPv6(), 5432))
		wantShut(t, dev.Host, at(db.IPv6(), 22))
		wantShut(t, db.Host, at(dev.IPv4(), 5432))
		wantShut(t, w.admin.Host, at(db.IPv4(), 5432))
		for _, address := range []netip.Addr{db.IPv4(), db.IPv6()} {
			wantFragmentsEchoed(t, dev.Host, db.Host, at(address, 53))
			wantPortUnreachable(t, dev.Host, at(address, 54))
		}
		if status := db.Status(); status.Ownership != "enforce" || status.Counters["tunnel_drop_filtered"] == 0 {
			t.Errorf("the receiver's status is %v", status)
		}
		wantText(t, dev.CLI("policy", "check", "laptop", "db:5432"), "allowed by rule 1 (line 2)")
		wantFailure(t, dev.Try("policy", "check", "laptop", at(db.IPv4(), 22)), "denied")
	})
}

// wantFragmentsEchoed sends a datagram of several fragments there and back.
func wantFragmentsEchoed(t *testing.T, from, to *lab.Host, address string) {
	t.Helper()
	server, client := to.ListenPacket("udp", address), from.Dial("udp", address)
	_ = server.SetDeadline(time.Now().Add(lab.Patience))
	_ = client.SetDeadline(time.Now().Add(lab.Patience))
	sent, got := bytes.Repeat([]byte("fragment"), 600), make([]byte, 5000)
	_, _ = client.Write(sent)
	n, caller, err := server.ReadFrom(got)
	if err == nil {
		_, _ = server.WriteTo(got[:n], caller)
		n, err = client.Read(got)
	}
	if !bytes.Equal(got[:n], sent) {
		t.Errorf("%d of %d bytes came back from %s: %v", n, len(sent), address, err)
	}
}

func wantPortUnreachable(t *testing.T, from *lab.Host, address string) {
	t.Helper()
	c := from.Dial("udp", address)
	_ = c.SetDeadline(time.Now().Add(lab.Patience))
	_, _ = c.Write([]byte{1})
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("want the ICMP error from %s, got %v", address, err)
	}
}

func TestRulesCoverServicesFilesAndEgress(t *testing.T) {
	onEachPath(t, func(t *testing.T, w *world) {
		site := w.Host("site", w.Internet())
		serveEcho(site, ":7")
		exit := []string{"--egress", "--egress-allow", site.IPv4().String()}
		w.admin.Args = exit
		w.admin.Restart()
		server, client := w.daemon("server", w.invite(), exit...), w.daemon("client", w.invite())
		w.join(server, client)
		w.confirm(server, client)
		serveEcho(server.Host, "127.0.0.1:7")
		// The file is large enough to go through the tunnel, where the rules let it.
		content := strings.Repeat("report", 1<<20)
		beside(server, "service-add", "echo", "127.0.0.1:7")
		beside(server, "file-send", "report", server.Host.WriteFile("report", content))
		beside(client, "service-connect", "echo", "127.0.0.1:7007")
		beside(client, "proxy", "--listen", "127.0.0.1:8080", "--exit", "admin", "--exit", "server")

		w.apply(w.admin, "rules:\n  - {from: client, to: server, services: echo, files: report, egress: true}\n", server, client)
		stream := wantOpen(t, w.Lab, client.Host, "127.0.0.1:7007")
		client.CLI("file-receive", "report", "copy")
		if got, err := os.ReadFile(client.Host.Dir + "/copy"); string(got) != content {
			t.Errorf("%d bytes of the file arrived: %v", len(got), err)
		}
		tunnel, status := connectThrough(t, client.Host, at(site.IPv4(), 7))
		if status != 200 || !echoes(tunnel, lab.Patience) {
			t.Errorf("the proxy answers %d, and the site does not", status)
		}

		w.apply(w.admin, pingOnly, server, client)
		w.Wait("open connections to end", promptly, func() bool { return !echoes(stream, silence) && !echoes(tunnel, silence) })
		wantShut(t, client.Host, "127.0.0.1:7007")
		wantFailure(t, client.Try("file-receive", "report", "again"), "the access rules")
		if _, status := connectThrough(t, client.Host, at(site.IPv4(), 7)); status != 403 {
			t.Errorf("the proxy answers %d", status)
		}
	})
}

// connectThrough asks the host's proxy for a connection, and returns it with the status.
func connectThrough(t *testing.T, h *lab.Host, address string) (net.Conn, int) {
	t.Helper()
	c := h.Dial("tcp", "127.0.0.1:8080")
	_ = c.SetDeadline(time.Now().Add(lab.Patience))
	_, _ = fmt.Fprintf(c, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address)
	response, err := http.ReadResponse(bufio.NewReader(c), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // the body is the connection
	if err != nil {
		t.Fatal(err)
	}
	return c, response.StatusCode
}

func TestGrantsAndSettingsTakeEffectAtOnce(t *testing.T) {
	w := newWorld(t)
	db := w.daemon("db1", w.invite())
	squatter := w.daemon("squatter", w.invite(), "--name", "db", "--address", "10.7.0.5/24", "--egress")
	w.join(db, squatter)
	w.confirm(db)
	wantText(t, w.get(db, "/api/ledger/egress"), squatter.ID())

	const policy = `grants:
  addresses: {10.7.0.5: db1}
  names: {db: db1}
  exits: [admin]
settings:
  subnet: 10.7.0.0/24
  lease: 45s
  dns: {suffixes: [office.example], upstreams: ["%s"]}
`
	upstream := w.Host("upstream", w.Internet())
	queries := upstream.ListenPacket("udp", ":53")
	w.apply(w.admin, fmt.Sprintf(policy, upstream.IPv4()), db, squatter)
	granted := netip.MustParseAddr("10.7.0.5")
	db.WaitFor("the granted address", lab.Patience, func(s lab.Status) bool { return s.Self.IPv4() == granted })
	w.admin.WaitFor("the new subnet", lab.Patience, func(s lab.Status) bool {
		return netip.MustParsePrefix("10.7.0.0/24").Contains(s.Self.IPv4()) && slices.Contains(s.Peer(db.ID()).Addresses, granted)
	})
	serveEcho(db.Host, ":7")
	wantOpen(t, w.Lab, w.admin.Host, at(granted, 7))
	if why := w.get(db, "/api/why/egress/"+squatter.ID()); !strings.Contains(why, `"records":[]`) {
		t.Errorf("a member without the grant is an exit: %s", why)
	}
	w.admin.WaitLease(db, 45*time.Second)

	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return w.admin.Host.DialContext(ctx, network, "127.0.0.1:15353")
	}}
	lookUp := func(name string) []netip.Addr {
		ctx, cancel := context.WithTimeout(t.Context(), silence)
		defer cancel()
		found, _ := resolver.LookupNetIP(ctx, "ip4", name)
		return found
	}
	for _, name := range []string{"db.edgevpn.internal.", "db1.office.example."} {
		w.Wait(name, lab.Patience, func() bool { return slices.Contains(lookUp(name), granted) })
	}
	lookUp("elsewhere.example.")
	_ = queries.SetDeadline(time.Now().Add(lab.Patience))
	if _, _, err := queries.ReadFrom(make([]byte, 512)); err != nil {
		t.Errorf("the policy's upstream got no query: %v", err)
	}
}

func TestFaultyPolicyIsNotApplied(t *testing.T) {
	w := newWorld(t)
	w.apply(w.admin, pingOnly)
	for policy, reason := range map[string]string{
		pingOnly + "  - {from: any, to: any, ports: 99999}\n":     "line 3",
		pingOnly + "  - {from: nobody, to: any}\n":                "line 3",
		pingOnly + "tests:\n  - {from: any, allow: [admin:22]}\n": "line 4: test failed",
	} {
		wantFailure(t, w.admin.Try("policy", "apply", w.admin.Host.WriteFile("faulty.yaml", policy)), reason)
	}
	if got := w.admin.CLI("policy", "show") + "\n"; got != pingOnly {
		t.Errorf("the policy in force is:\n%s", got)
	}
}

func TestConcurrentPoliciesConverge(t *testing.T) {
	w := newWorld(t)
	deputy := w.daemon("deputy", w.invite())
	w.join(deputy)
	w.confirm(deputy)
	w.admin.CLI("admin", "add", "deputy")
	w.apply(w.admin, "rules: []\n", deputy)

	heal := w.Internet().Partition(deputy.Host)
	w.apply(w.admin, "# the admin's\n"+pingOnly)
	w.apply(deputy, "# the deputy's\n"+pingOnly)
	heal()
	w.admin.WaitWarning("policy-lost", lab.Patience)
	w.WaitSettled(lab.Patience, w.admin, deputy)
	wantText(t, w.admin.CLI("policy", "show", "--lost"), "the admin's")
	for _, d := range []*lab.Daemon{w.admin, deputy} {
		wantText(t, d.CLI("policy", "show"), "the deputy's")
	}

	w.apply(w.admin, "# merged\n"+pingOnly, deputy)
	if lost := w.admin.Status().Warning("policy-lost") + deputy.Status().Warning("policy-lost"); lost != "" {
		t.Errorf("after the merge: %s", lost)
	}
}
