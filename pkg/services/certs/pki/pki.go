// Package pki makes and checks the certificates of a network's own authority:
// a root for the network's domain, an intermediate for each member's names, and leaves.
package pki

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// Backdating is how long before its making a certificate is valid, for clocks that are behind.
	Backdating = 48 * time.Hour
	// LeafLifetime is how long after its making a leaf is valid.
	LeafLifetime = 7 * 24 * time.Hour
)

// Root is an authority's certificate, in two forms with one name and one key.
//
// For a leaf with no alternative names OpenSSL goes by the common name, and holds that against the
// constraints only if it looks like a domain, which "*.example.com" and "intranet" do not. The strict
// form therefore rules out all subjects. Not every verifier can take that, so the standard form stays.
type Root struct{ Standard, Strict *x509.Certificate }

// NewKey returns a key of the kind that all these certificates have.
func NewKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// PEM returns a certificate as text.
func PEM(c *x509.Certificate) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw}))
}

// RootName returns the common name of a domain's roots.
func RootName(domain string) string { return "EdgeVPN " + domain }

func rootTemplate(domain string, key *ecdsa.PublicKey, strict bool) (*x509.Certificate, error) {
	point, err := key.Bytes()
	if err != nil {
		return nil, err
	}
	id := sha256.Sum256(point)
	return &x509.Certificate{
		// A root and its successor must not be taken for each other.
		Subject: pkix.Name{CommonName: RootName(domain), OrganizationalUnit: []string{fmt.Sprintf("%x", id[:8])}},
		// No clock has a say in these. The end is RFC 5280's for "none".
		NotBefore: time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLen: 1,
		KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		ExtraExtensions: []pkix.Extension{constraints{permitted: []string{domain}, noSubject: strict}.extension()},
	}, nil
}

func sign(template, parent *x509.Certificate, public *ecdsa.PublicKey, key *ecdsa.PrivateKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// NewRoot makes a root that holds for web servers in domain, and for nothing else.
func NewRoot(domain string, key *ecdsa.PrivateKey) (Root, error) {
	form := func(strict bool) (*x509.Certificate, error) {
		template, err := rootTemplate(domain, &key.PublicKey, strict)
		if err != nil {
			return nil, err
		}
		return sign(template, template, &key.PublicKey, key)
	}
	standard, err := form(false)
	strict, errStrict := form(true)
	return Root{standard, strict}, errors.Join(err, errStrict)
}

// ParseRoot reads the two forms from DER, and refuses a root that holds for more than one from NewRoot does.
func ParseRoot(domain string, standard, strict []byte) (r Root, err error) {
	if label, internal := strings.CutSuffix(domain, ".internal"); !internal || len(label) != 16 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz234567") != "" {
		return r, fmt.Errorf("%.64q is not the domain of a network", domain)
	}
	if r.Standard, err = parseForm(domain, standard, false); err == nil {
		r.Strict, err = parseForm(domain, strict, true)
	}
	if err == nil && !bytes.Equal(r.Standard.RawSubjectPublicKeyInfo, r.Strict.RawSubjectPublicKeyInfo) {
		err = errors.New("its two forms have different keys")
	}
	if err != nil {
		return Root{}, fmt.Errorf("that is no root for %s alone: %w", domain, err)
	}
	return r, nil
}

func parseForm(domain string, der []byte, strict bool) (*x509.Certificate, error) {
	c, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	key, isECDSA := c.PublicKey.(*ecdsa.PublicKey)
	if !isECDSA || key.Curve != elliptic.P256() {
		return nil, errors.New("its key is not a P-256 one")
	}
	want, err := rootTemplate(domain, key, strict)
	if err != nil {
		return nil, err
	}
	subject, err := asn1.Marshal(want.Subject.ToRDNSequence())
	if err != nil {
		return nil, err
	}
	// Beside the constraints it has the key's ID, the key's two usages, and that it is an authority.
	// With an alternative name it could itself be shown as a site's certificate.
	known := []asn1.ObjectIdentifier{oidNameConstraints, {2, 5, 29, 14}, {2, 5, 29, 15}, {2, 5, 29, 37}, {2, 5, 29, 19}}
	limits := want.ExtraExtensions[0]
	switch {
	case !slices.ContainsFunc(c.Extensions, func(e pkix.Extension) bool {
		return e.Id.Equal(limits.Id) && e.Critical == limits.Critical && bytes.Equal(e.Value, limits.Value)
	}):
		return nil, errors.New("it has other name constraints, or none")
	case slices.ContainsFunc(c.Extensions, func(e pkix.Extension) bool { return !slices.ContainsFunc(known, e.Id.Equal) }):
		return nil, errors.New("it has further extensions")
	case !c.IsCA || c.MaxPathLen != want.MaxPathLen || c.KeyUsage != want.KeyUsage ||
		!slices.Equal(c.ExtKeyUsage, want.ExtKeyUsage) || len(c.UnknownExtKeyUsage) > 0:
		return nil, errors.New("it is for other uses")
	case !bytes.Equal(c.RawSubject, subject) || !bytes.Equal(c.RawIssuer, subject):
		return nil, errors.New("it has another name")
	}
	return c, c.CheckSignatureFrom(c)
}

// Delegate makes an intermediate for exactly these names, and none below them.
func (r Root) Delegate(key *ecdsa.PrivateKey, to *ecdsa.PublicKey, names []string, now, until time.Time) (*x509.Certificate, error) {
	if len(names) == 0 {
		return nil, errors.New("an intermediate for no names would hold for all")
	}
	limits := constraints{permitted: names}
	for _, name := range names {
		limits.excluded = append(limits.excluded, "."+name)
	}
	return sign(&x509.Certificate{
		// The strict root allows no subject but its own: constraints do not apply to
		// an intermediate that is named as its issuer (RFC 5280, section 6.1.3).
		RawSubject: r.Standard.RawSubject, AuthorityKeyId: r.Standard.SubjectKeyId,
		NotBefore: now.Add(-Backdating), NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		ExtraExtensions: []pkix.Extension{limits.extension()},
	}, r.Standard, to, key)
}

// Issued returns when a certificate of this package's was made.
func Issued(c *x509.Certificate) time.Time { return c.NotBefore.Add(Backdating) }

// NewLeaf makes a server's certificate, with a new key. It lies within the intermediate's time, whatever now is.
func NewLeaf(intermediate *x509.Certificate, key *ecdsa.PrivateKey, name string, now time.Time) (*tls.Certificate, error) {
	own, err := NewKey()
	if err != nil {
		return nil, err
	}
	now = slices.MaxFunc([]time.Time{now, Issued(intermediate)}, time.Time.Compare)
	leaf, err := sign(&x509.Certificate{
		DNSNames:  []string{name},
		NotBefore: now.Add(-Backdating), NotAfter: slices.MinFunc([]time.Time{now.Add(LeafLifetime), intermediate.NotAfter}, time.Time.Compare),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, intermediate, &own.PublicKey, key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{leaf.Raw, intermediate.Raw}, PrivateKey: own, Leaf: leaf}, nil
}
