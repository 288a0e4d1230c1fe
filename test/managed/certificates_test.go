package managed

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/pkg/services/certs/pki"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func (w *world) ok(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) certificates(d *lab.Daemon) (status types.Certificates) {
	w.t.Helper()
	w.ok(json.Unmarshal([]byte(w.get(d, "/api/ca")), &status))
	return status
}

// intermediate is what anybody who has a member's disk can sign with.
type intermediate struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

func (w *world) intermediateOf(d *lab.Daemon) (i intermediate) {
	w.t.Helper()
	text, err := os.ReadFile(d.StateFiles("intermediate.json")[0])
	w.ok(err)
	var file struct {
		Data struct{ Certificate, Key []byte }
	}
	w.ok(json.Unmarshal(text, &file))
	i.Certificate, err = x509.ParseCertificate(file.Data.Certificate)
	w.ok(err)
	i.key, err = x509.ParseECPrivateKey(file.Data.Key)
	w.ok(err)
	return i
}

func (w *world) sign(i intermediate, leaf x509.Certificate) *tls.Certificate {
	w.t.Helper()
	key, err := pki.NewKey()
	w.ok(err)
	leaf.NotBefore, leaf.NotAfter, leaf.ExtKeyUsage = i.NotBefore, i.NotAfter, i.ExtKeyUsage
	der, err := x509.CreateCertificate(rand.Reader, &leaf, i.Certificate, &key.PublicKey, i.key)
	w.ok(err)
	return &tls.Certificate{Certificate: [][]byte{der, i.Raw}, PrivateKey: key}
}

// serveHTTPS returns the port at which the host says hello.
func (w *world) serveHTTPS(h *lab.Host, address string, c *tls.Certificate) string {
	l := tls.NewListener(h.Listen("tcp", address), &tls.Config{Certificates: []tls.Certificate{*c}})
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "hello")
	})}
	go func() { _ = server.Serve(l) }()
	w.t.Cleanup(func() { _ = server.Close() })
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return port
}

// coverRootStore gives a host a store with one root, in place of this machine's. contents describes it.
func coverRootStore(h *lab.Host) (contents func() string) {
	for _, dir := range []string{"/usr/local/share/ca-certificates", "/etc/ssl/certs", "/etc/ca-certificates"} {
		h.Run("mount", "-t", "tmpfs", "roots", dir)
	}
	one := h.Run("grep", "-m1", "^mozilla/", "/etc/ca-certificates.conf")
	h.Run("mount", "--bind", h.WriteFile("roots.conf", one+"\n"), "/etc/ca-certificates.conf")
	h.Run("update-ca-certificates")
	return func() string {
		return h.Run("sh", "-c", "ls /usr/local/share/ca-certificates /etc/ssl/certs; cksum /etc/ssl/certs/ca-certificates.crt")
	}
}

// chromium returns a function that opens a URL. All names but one lead to the host itself.
func (w *world) chromium(h *lab.Host, resolved string) func(url string) error {
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.UserDataDir(filepath.Join(h.Dir, "profile")), chromedp.DisableGPU, chromedp.NoSandbox,
		chromedp.Flag("host-resolver-rules", "MAP * 127.0.0.1, EXCLUDE "+resolved),
		chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) {
			onHost := h.Command(cmd.Path, cmd.Args[1:]...)
			cmd.Path, cmd.Args, cmd.Env = onHost.Path, onHost.Args, onHost.Env
		}))...)
	w.t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	w.t.Cleanup(closeTab)
	w.ok(chromedp.Do(ctx, chromedp.EmulateViewport(320, 200))) // the first action starts the browser
	return func(url string) error {
		ctx, cancel := context.WithTimeout(ctx, 2*lab.Patience)
		defer cancel()
		return chromedp.Do(ctx, chromedp.Navigate(url))
	}
}

func TestAnInstalledRootTrustsAMemberForItsNamesAlone(t *testing.T) {
	w := newWorld(t)
	w.Require("curl", "wget", "chromium", "certutil", "update-ca-certificates")
	web, laptop := w.daemon("web", w.invite()), w.daemon("laptop", w.invite())
	store := coverRootStore(laptop.Host)
	before := store()
	w.join(web, laptop)
	w.Wait("web to ask for its name to be confirmed", lab.Patience, func() bool {
		return strings.Contains(web.CLI("ca", "status"), "no admin has confirmed that this node is web")
	})
	w.confirm(web, laptop)
	wantFailure(t, w.admin.Try("ca", "grant", "laptop", "web"), laptop.ID()+" has the name laptop")
	wantText(t, w.admin.CLI("ca", "grant", "wiki", "web"), "`wiki: web`")
	wantText(t, laptop.CLI("ca", "install"), "/usr/local/share/ca-certificates/", "nssdb")
	domain := w.certificates(laptop).Domain
	own, wiki := "web."+domain, "wiki."+domain
	w.Wait("web's intermediate", lab.Patience, func() bool { return slices.Equal(w.certificates(web).Names, []string{own, wiki}) })

	signer, h := w.intermediateOf(web), laptop.Host
	leaf, err := pki.NewLeaf(signer.Certificate, signer.key, wiki, time.Now())
	w.ok(err)
	w.serveHTTPS(web.Host, ":443", leaf)
	site := "https://" + wiki
	w.Wait("curl to get the site", lab.Patience, func() bool { return h.Try("curl", "-sS", "-m", "5", site).OK() })
	printed := []string{"--cacert", h.WriteFile("root.crt", laptop.CLI("ca")), "--capath", h.Dir}
	wantText(t, h.Run("curl", append(printed, "-sS", site)...), "hello")
	wantText(t, h.Run("wget", "-qO-", site), "hello")
	open := w.chromium(h, wiki)
	w.ok(open(site))

	named := func(name string) x509.Certificate { return x509.Certificate{DNSNames: []string{name}} }
	common := func(name string) x509.Certificate { return x509.Certificate{Subject: pkix.Name{CommonName: name}} }
	for _, c := range []struct {
		host string
		leaf x509.Certificate
	}{
		{own, named(own)}, // shows that the others fail for their names
		{"laptop." + domain, named("laptop." + domain)},
		{"x." + own, named("x." + own)},
		{"x" + own, named("x" + own)},
		{"admin." + domain, named("*." + domain)},
		{"www.corp.example", named("www.corp.example")},
		{"127.0.0.1", x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}}},
		{"www.corp.example", common("www.corp.example")},
		{"www.corp.example", common("*.corp.example")},
		{"intranet", common("intranet")},
	} {
		port := w.serveHTTPS(h, "127.0.0.1:0", w.sign(signer, c.leaf))
		url, what := "https://"+c.host+":"+port, fmt.Sprint(c.leaf.DNSNames, c.leaf.IPAddresses, c.leaf.Subject)
		for _, root := range [][]string{nil, printed} {
			r := h.Try("curl", append(root, "-sS", "--connect-to", "::127.0.0.1:", url)...)
			if r.OK() != (c.host == own) || !r.OK() && !strings.Contains(r.Stderr, "subtree violation") {
				t.Errorf("curl %q, with a certificate for %s: %v", root, what, r)
			}
		}
		if err := open(url); (err == nil) != (c.host == own) || err != nil && !strings.Contains(err.Error(), "ERR_CERT_") {
			t.Errorf("Chromium, with a certificate for %s: %v", what, err)
		}
	}

	// A new token changes nothing. The end of an admin ends the root, and installing the next one removes it.
	first := w.certificates(laptop).Root.Fingerprint
	w.admin.CLI("network", "rotate")
	w.admin.CLI("admin", "add", "web")
	mark, _ := json.Marshal(roster.IDOf([]byte("edgevpn certificate authority v1"))) // which each statement about it has
	w.Wait("web to get the key", lab.Patience, func() bool { return strings.Count(w.get(w.admin, "/api/roster"), string(mark)) == 2 })
	if now := w.certificates(w.admin); now.Domain != domain || now.Root.Fingerprint != first {
		t.Errorf("the authority has become %+v", now)
	}
	wantText(t, w.admin.CLI("admin", "remove", "--undo", "web", "--since", "now", "--yes"), "edgevpn ca install")
	laptop.WaitWarning("root-retired", lab.Patience)
	w.Wait("the next root on the laptop", lab.Patience, func() bool { return w.certificates(laptop).Root != nil })
	stolen := "https://" + own + ":" + w.serveHTTPS(h, "127.0.0.1:0", w.sign(signer, named(own)))
	h.Run("curl", "-sS", "--connect-to", "::127.0.0.1:", stolen)
	if out := laptop.CLI("ca", "install"); strings.Contains(out, first) || laptop.Status().Warning("root-retired") != "" {
		t.Errorf("the first root is still installed: %s", out)
	}
	if r := h.Try("curl", "-sS", "--connect-to", "::127.0.0.1:", stolen); r.Code != 60 {
		t.Errorf("curl, with the first root's certificate: %v", r)
	}
	browsers := func() int { return strings.Count(h.Run("certutil", "-L", "-d", "sql:"+h.Dir+"/.pki/nssdb"), domain) }
	if browsers() != 1 {
		t.Errorf("the browser has %d roots", browsers())
	}

	laptop.Stop()
	wantFailure(t, laptop.Try("ca", "uninstall"), domain)
	laptop.CLI("ca", "uninstall", domain)
	if left := store(); left != before || browsers() != 0 {
		t.Errorf("the browser has %d roots left, and the system has\n%s\nin place of\n%s", browsers(), left, before)
	}
}

func TestTheRootGoesToTheBrowserOfWhoeverRanSudo(t *testing.T) {
	w := newWorld(t)
	w.Require("certutil", "update-ca-certificates")
	w.RequireUsers()
	h, home := w.admin.Host, "/run/user1"
	coverRootStore(h)
	h.Run("install", "-d", "-o", "1000", home)
	h.Run("mount", "--bind", h.WriteFile("passwd", "root:x:0:0::/root:/bin/sh\nuser1:x:1000:1000::"+home+":/bin/sh\n"), "/etc/passwd")
	wantText(t, h.Run("env", "SUDO_USER=user1", w.Binary(), "ca", "install"), home+"/.pki/nssdb")
	if others := h.Run("find", home, "!", "-uid", "1000"); others != "" {
		t.Errorf("these are not the user's:\n%s", others)
	}
	wantText(t, h.Run("certutil", "-L", "-d", "sql:"+home+"/.pki/nssdb"), w.certificates(w.admin).Domain)
}
