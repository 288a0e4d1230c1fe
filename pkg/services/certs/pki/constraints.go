package pki

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"net"

	"golang.org/x/crypto/cryptobyte"
	tags "golang.org/x/crypto/cryptobyte/asn1"
)

// The kinds of GeneralName, from RFC 5280, section 4.2.1.6.
const (
	emailName     tags.Tag = 1
	dnsName       tags.Tag = 2
	directoryName tags.Tag = 4
	uriName       tags.Tag = 6
	ipAddress     tags.Tag = 7
)

var oidNameConstraints = asn1.ObjectIdentifier{2, 5, 29, 30}

// constraints says which DNS names an authority may certify. It may certify no name of another kind.
type constraints struct {
	permitted, excluded []string
	// noSubject also rules out every certificate that has a subject. crypto/x509 can neither
	// write nor enforce that, and refuses a chain that has it in a critical extension.
	noSubject bool
}

func (c constraints) extension() pkix.Extension {
	// Verifiers disagree on how to exclude all addresses or URIs, but all agree
	// that nothing is left if the one host that is permitted is excluded too.
	const nowhere = "invalid"
	subtree := func(b *cryptobyte.Builder, kind tags.Tag, name []byte) {
		b.AddASN1(tags.SEQUENCE, func(b *cryptobyte.Builder) {
			b.AddASN1(kind.ContextSpecific(), func(b *cryptobyte.Builder) { b.AddBytes(name) })
		})
	}
	names := func(b *cryptobyte.Builder, domains []string) {
		for _, domain := range domains {
			subtree(b, dnsName, []byte(domain))
		}
		subtree(b, emailName, []byte(nowhere))
		subtree(b, uriName, []byte(nowhere))
	}
	var b cryptobyte.Builder
	b.AddASN1(tags.SEQUENCE, func(b *cryptobyte.Builder) {
		b.AddASN1(tags.Tag(0).ContextSpecific().Constructed(), func(b *cryptobyte.Builder) { names(b, c.permitted) })
		b.AddASN1(tags.Tag(1).ContextSpecific().Constructed(), func(b *cryptobyte.Builder) {
			names(b, c.excluded)
			subtree(b, ipAddress, make([]byte, 2*net.IPv4len)) // an address and a mask
			subtree(b, ipAddress, make([]byte, 2*net.IPv6len))
			if c.noSubject {
				subtree(b, directoryName.Constructed(), []byte{byte(tags.SEQUENCE), 0}) // every name begins with the empty one
			}
		})
	})
	return pkix.Extension{Id: oidNameConstraints, Critical: !c.noSubject, Value: b.BytesOrPanic()}
}
