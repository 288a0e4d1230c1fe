package zones

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/lab"
)

// pebble starts Let's Encrypt's test server, which asks one DNS server about everything. It returns its directory, and the file that vouches for its HTTPS.
func pebble(l *lab.Lab, h *lab.Host, dnsServer string) (p *lab.Process, directory, trusted string) {
	l.Require("pebble", "openssl", "curl")
	trusted, key := filepath.Join(h.Dir, "https.crt"), filepath.Join(h.Dir, "https.key")
	h.Run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=pebble",
		"-addext", "subjectAltName=IP:"+h.IPv4().String(), "-keyout", key, "-out", trusted)
	config := h.WriteFile("pebble.json", fmt.Sprintf(
		`{"pebble": {"listenAddress": ":14000", "managementListenAddress": ":15000", "certificate": %q, "privateKey": %q}}`, trusted, key))
	h.Env = append(h.Env, "PEBBLE_VA_NOSLEEP=1", "PEBBLE_AUTHZREUSE=0")
	return h.Spawn("pebble", "-config", config, "-dnsserver", dnsServer), "https://" + h.IPv4().String() + ":14000/dir", trusted
}

func TestCertificatesForARealDomainComeByACME(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	server, web, ca := l.Host("ns", l.Internet()).Daemon("--zone-listen", ":53"), l.Host("web", l.Internet()).Daemon(), l.Host("ca", l.Internet())
	authority, directory, trusted := pebble(l, ca, server.Host.IPv4().String()+":53")
	server.Start()
	web.Env, web.Args = []string{"SSL_CERT_FILE=" + trusted}, []string{server.Bootstrap()}
	web.Start()
	l.WaitSettled(lab.Patience, server, web)
	var root lab.Result
	l.Wait("Pebble", 3*lab.Patience, func() bool {
		root = ca.Try("curl", "-sSf", "--cacert", trusted, "https://"+ca.IPv4().String()+":15000/roots/0")
		return root.OK() && ca.Try("curl", "-sSf", "--cacert", trusted, directory).OK()
	})
	add := func(name string, flags ...string) lab.Result {
		return web.Try(append([]string{"ca", "acme", "add", name, "--directory", directory}, flags...)...)
	}
	want := func(r lab.Result, ok bool, text string) {
		t.Helper()
		if r.OK() != ok || !strings.Contains(r.Stdout+r.Stderr, text) {
			t.Fatalf("want %q, got %v\nPebble says:\n%s", text, r, authority.Log())
		}
	}
	const name = "wiki." + origin
	want(web.Try("ca"), false, "no certificate authority")
	want(add(name), false, "none of the network's zones")
	server.CLI("zone", "create", origin)
	server.CLI("zone", "record", "set", origin, "@", "NS", "ns")
	server.CLI("zone", "record", "set", origin, "ns", "A", server.Host.IPv4().String())
	l.Wait("the zone on web", lab.Patience, func() bool { return web.Try("zone", "show", origin).OK() })
	want(add(name), false, "no writer")
	server.CLI("zone", "writer", "add", origin, web.ID())
	l.Wait("web to be a writer", lab.Patience, func() bool { return !strings.Contains(add(name).Stderr, "no writer") })
	l.WaitSettled(lab.Patience, server, web)

	want(add(name), false, "--agree-terms")
	if log := authority.Log(); strings.Contains(log, "POST") || len(web.StateFiles("acme.json")) > 0 {
		t.Fatalf("without consent, the node has stored something or done this:\n%s", log)
	}
	want(add("Wiki."+origin+".", "--agree-terms", "--email", "user1@example.com"), true, name+" has a certificate until")
	want(add("*.apps."+origin), true, "has a certificate until") // the consent stands
	if records := web.CLI("zone", "record", "list", origin); strings.Contains(records, "_acme-challenge") {
		t.Errorf("a challenge is left:\n%s", records)
	}

	// Members reach sites under those names, and need no root but the authority's.
	service := web.Host.Listen("tcp", "127.0.0.1:3000")
	go func() { // until the test closes the port
		_ = http.Serve(service, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "hello from "+r.Host) }))
	}()
	server.Host.WriteFile("etc/resolv.conf", "nameserver "+server.Host.IPv4().String()+"\n")
	server.Host.WriteFile("root.pem", root.Stdout)
	waitSite := func(site string) {
		t.Helper()
		l.Wait("curl to get "+site, lab.Patience, func() bool {
			return server.Host.Try("curl", "-sSf", "-m", "5", "--cacert", "root.pem", "https://"+site).Stdout == "hello from "+site
		})
	}
	want(web.Try("serve", "--name", "git."+origin, "3000"), false, "ca acme add")
	for _, site := range []string{name, "chat.apps." + origin} {
		server.CLI("zone", "record", "add", origin, site+".", "A", web.IPv4().String())
		want(web.Try("serve", "--name", site, "3000"), true, "https://"+site+"/")
		waitSite(site)
	}

	path := web.StateFiles("acme.json")[0]
	stored := func() string {
		var file struct {
			Data struct {
				Names map[string]struct{ PEM string }
			}
		}
		text, err := os.ReadFile(path)
		if err != nil || json.Unmarshal(text, &file) != nil {
			t.Fatalf("cannot read %s: %v", path, err)
		}
		return file.Data.Names[name].PEM
	}
	first := stored()
	chain := ca.WriteFile("chain.pem", first)
	ca.Run("openssl", "verify", "-CAfile", ca.WriteFile("root.pem", root.Stdout), "-untrusted", chain, "-verify_hostname", name, chain)

	// While the node is away, the one certificate runs out. It renews that, and leaves the other.
	web.Stop()
	ca.Run("openssl", "x509", "-new", "-subj", "/CN=old", "-days", "-1", "-key", "https.key", "-out", "old.crt")
	expired, _ := json.Marshal(ca.Run("cat", "https.key", "old.crt"))
	quoted, _ := json.Marshal(first)
	text, _ := os.ReadFile(path)
	if err := os.WriteFile(path, []byte(strings.Replace(string(text), string(quoted), string(expired), 1)), 0o600); err != nil || stored() == first {
		t.Fatalf("cannot age the certificate: %v", err)
	}
	web.Start()
	l.Wait("the renewal", 2*lab.Patience, func() bool {
		var status types.Certificates
		return json.Unmarshal([]byte(web.CLI("ca", "status", "--json")), &status) == nil && !status.ACME[0].Ordering && !status.ACME[1].Ordering
	})
	chain = ca.WriteFile("chain.pem", stored())
	ca.Run("openssl", "verify", "-CAfile", "root.pem", "-untrusted", chain, "-verify_hostname", name, chain)
	waitSite(name)
	if issued := strings.Count(authority.Log(), "Issued certificate"); issued != 3 {
		t.Errorf("Pebble has issued %d certificates, want 3", issued)
	}

	// A zone that no server answers for is not delegated.
	server.Args = []string{"--zone-listen", ":53", "--zone-serve", origin}
	server.Restart()
	web.CLI("zone", "create", "other.example")

	// The node is killed while it waits for a name server that lags.
	web.CLI("zone", "record", "set", "other.example", "@", "NS", "ns")
	web.CLI("zone", "record", "set", "other.example", "ns", "A", ca.IPv4().String())
	var asked, lame atomic.Bool
	lagging := dns.Server{PacketConn: ca.ListenPacket("udp", ":53"), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		answer := new(dns.Msg).SetReply(question)
		answer.Authoritative = !lame.Load()
		asked.Store(true)
		_ = w.WriteMsg(answer)
	})}
	go func() { _ = lagging.ActivateAndServe() }() // until the test closes the port
	if _, err := web.Request(http.MethodPost, "/api/ca/acme", fmt.Sprintf(`{"name": "www.other.example", "directory": %q}`, directory)); err != nil {
		t.Fatal(err)
	}
	l.Wait("the challenge to be in the zone", lab.Patience, asked.Load)
	web.Kill()
	lame.Store(true)
	web.Start()
	want(add("www.other.example"), false, "is delegated")
	if records := web.CLI("zone", "record", "list", "other.example"); strings.Contains(records, "_acme-challenge") {
		t.Errorf("after a crash, a challenge is left:\n%s", records)
	}
	web.WaitWarning("acme-failed", lab.Patience)
	web.CLI("ca", "acme", "remove", "www.other.example")
	if warning := web.Status().Warning("acme-failed"); warning != "" {
		t.Error(warning)
	}
}
