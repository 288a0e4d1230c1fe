package pki

import (
	"crypto/ecdsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"
)

const (
	domain = "aaaabbbbccccdddd.internal"
	own    = "web." + domain
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func pool(c *x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	p.AddCert(c)
	return p
}

// Go's verifier is the judge here. The lab's tests ask curl, wget and Chromium.
func TestConstraints(t *testing.T) {
	now, rootKey, key := time.Now(), must(NewKey()), must(NewKey())
	root := must(NewRoot(domain, rootKey))
	intermediate := must(root.Delegate(rootKey, &key.PublicKey, []string{own, "wiki." + domain}, now, now.Add(time.Hour)))
	verify := func(leaf x509.Certificate, parent *x509.Certificate, signer *ecdsa.PrivateKey, anchor *x509.Certificate) error {
		leaf.NotBefore, leaf.NotAfter = now.Add(-time.Hour), now.Add(time.Hour)
		_, err := must(sign(&leaf, parent, &must(NewKey()).PublicKey, signer)).Verify(x509.VerifyOptions{Roots: pool(anchor), Intermediates: pool(intermediate)})
		return err
	}
	names := func(names ...string) x509.Certificate { return x509.Certificate{DNSNames: names} }
	for what, c := range map[string]struct {
		leaf          x509.Certificate
		member, admin bool
	}{
		"its own name":    {names(own), true, true},
		"its second name": {names("wiki." + domain), true, true},
		"another's":       {names("db." + domain), false, true},
		"one below":       {names("x." + own), false, true},
		"one beside":      {names("x" + own), false, true},
		"a wildcard":      {names("*." + domain), false, true},
		"a public name":   {names(own, "www.example.com"), false, false},
		"another network": {names("web.eeeeffffgggghhhh.internal"), false, false},
		"IPv4":            {x509.Certificate{IPAddresses: []net.IP{{10, 1, 0, 1}}}, false, false},
		"IPv6":            {x509.Certificate{IPAddresses: []net.IP{net.IPv6loopback}}, false, false},
		"e-mail":          {x509.Certificate{EmailAddresses: []string{"a@" + own}}, false, false},
		"e-mail, nowhere": {x509.Certificate{EmailAddresses: []string{"a@invalid"}}, false, false},
		"a URI":           {x509.Certificate{URIs: []*url.URL{{Scheme: "spiffe", Host: own}}}, false, false},
	} {
		for _, anchor := range []*x509.Certificate{root.Standard, root.Strict} {
			if err := verify(c.leaf, intermediate, key, anchor); (err == nil) != c.member {
				t.Errorf("a member certifies %s: %v", what, err)
			}
			if err := verify(c.leaf, root.Standard, rootKey, anchor); (err == nil) != c.admin {
				t.Errorf("an admin certifies %s: %v", what, err)
			}
		}
	}
	if _, err := root.Delegate(rootKey, &key.PublicKey, nil, now, now.Add(time.Hour)); err == nil {
		t.Error("there is an intermediate with no names")
	}
}

func TestOnlyARootForTheDomainAloneIsTaken(t *testing.T) {
	key := must(NewKey())
	root := must(NewRoot(domain, key))
	if _, err := ParseRoot(domain, root.Standard.Raw, root.Strict.Raw); err != nil {
		t.Fatal(err)
	}
	for want, change := range map[string]func(*x509.Certificate){
		"or none": func(c *x509.Certificate) { c.ExtraExtensions = nil },
		"other name constraints": func(c *x509.Certificate) {
			c.ExtraExtensions = []pkix.Extension{constraints{permitted: []string{domain, "example.com"}}.extension()}
		},
		"name constraints":   func(c *x509.Certificate) { c.ExtraExtensions[0].Critical = false },
		"further extensions": func(c *x509.Certificate) { c.DNSNames = []string{"www.example.com"} },
		"other uses":         func(c *x509.Certificate) { c.ExtKeyUsage = nil },
		"another name":       func(c *x509.Certificate) { c.Subject.CommonName = "www.example.com" },
	} {
		template := must(rootTemplate(domain, &key.PublicKey, false))
		change(template)
		wider := must(sign(template, template, &key.PublicKey, key))
		if _, err := ParseRoot(domain, wider.Raw, root.Strict.Raw); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	public := must(NewRoot("com", key))
	if _, err := ParseRoot("com", public.Standard.Raw, public.Strict.Raw); err == nil {
		t.Error("a root for a public domain is taken")
	}
	if _, err := ParseRoot(domain, root.Standard.Raw, must(NewRoot(domain, must(NewKey()))).Strict.Raw); err == nil {
		t.Error("two keys are taken for one root")
	}
}
