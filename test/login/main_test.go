// Package login_test signs real daemons in at a real OpenID Connect provider.
package login_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// world is a managed network, and a host for an issuer whose certificate the members trust.
type world struct {
	*lab.Lab
	t                *testing.T
	issuer           *lab.Host
	url              string
	certificate, key string // files
	admin            *lab.Daemon
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{Lab: lab.New(t), t: t}
	w.issuer = w.Host("issuer", w.Internet())
	w.url = "https://" + w.issuer.IPv4().String()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{w.issuer.IPv4().AsSlice()}, IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "issuer"
	save := func(kind string, der []byte) string {
		return w.issuer.WriteFile(kind, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	w.certificate = save("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))
	w.key = save("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(key)))

	w.admin = w.daemon("admin", "")
	w.admin.Token = w.admin.CLI("network", "create")
	w.admin.Start()
	return w
}

func (w *world) daemon(name, token string, args ...string) *lab.Daemon {
	d := w.Host(name, w.Internet()).Daemon(args...)
	d.Token, d.Env = token, []string{"SSL_CERT_FILE=" + w.certificate}
	return d
}

func (w *world) apply(policy string) {
	w.admin.CLI("policy", "apply", w.admin.Host.WriteFile("policy.yaml", policy))
}

// startProvider runs the one that `make tools` installs.
func (w *world) startProvider() *lab.Process {
	w.Require("node")
	p := w.issuer.Spawn("node", must(filepath.Abs("../../bin/issuer/issuer.js")), w.url, w.certificate, w.key)
	p.WaitLog("ready", lab.Patience)
	return p
}
