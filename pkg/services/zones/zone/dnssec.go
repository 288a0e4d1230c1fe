package zone

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	// Period is how often all signatures are made afresh.
	Period = 7 * 24 * time.Hour
	// Lifetime is how long a signature holds, from the start of its period.
	Lifetime = 4 * Period
	// It also holds for a day before that, for slow clocks.
	backdating = 24 * time.Hour

	keyTTL = 3600
)

// PeriodAt numbers the period in which a time lies.
func PeriodAt(t time.Time) uint32 { return uint32(t.Unix() / int64(Period.Seconds())) }

// PeriodStart is the inverse of PeriodAt.
func PeriodStart(period uint32) time.Time { return time.Unix(int64(period)*int64(Period.Seconds()), 0) }

// GenerateKey returns a new ECDSA P-256 key, with its public half as a DNSKEY record holds it.
func GenerateKey() (private, public []byte, err error) {
	for {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return nil, nil, err
		}
		point, err := key.PublicKey.Bytes()
		if err != nil {
			return nil, nil, err
		}
		if public = point[1:]; DNSKEY(".", public).KeyTag() != 0 { // the library takes that tag for a missing one
			private, err = key.Bytes()
			return private, public, err
		}
	}
}

// PublicKey returns the public half of a key from GenerateKey, or nil if it is none.
func PublicKey(private []byte) []byte {
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), private)
	if err != nil {
		return nil
	}
	point, _ := key.PublicKey.Bytes() // the key is a valid one
	return point[1:]
}

// DNSKEY returns the record of a zone's key, which signs both itself and the data.
func DNSKEY(origin string, public []byte) *dns.DNSKEY {
	return &dns.DNSKEY{
		Hdr:   dns.RR_Header{Name: origin, Rrtype: dns.TypeDNSKEY, Class: dns.ClassINET, Ttl: keyTTL},
		Flags: dns.ZONE | dns.SEP, Protocol: 3, Algorithm: dns.ECDSAP256SHA256,
		PublicKey: base64.StdEncoding.EncodeToString(public),
	}
}

// Signer makes one period's signatures for a zone. They are the same on every server.
type Signer struct {
	keys     []deterministic
	template dns.RRSIG
}

// NewSigner takes private keys from GenerateKey. Each signs every set.
func NewSigner(origin string, period uint32, keys ...[]byte) (*Signer, error) {
	start := PeriodStart(period)
	s := &Signer{template: dns.RRSIG{
		Algorithm: dns.ECDSAP256SHA256, SignerName: origin,
		Inception: uint32(start.Add(-backdating).Unix()), Expiration: uint32(start.Add(Lifetime).Unix()),
	}}
	for _, private := range keys {
		key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), private)
		if err != nil {
			return nil, err
		}
		s.keys = append(s.keys, deterministic{key, DNSKEY(origin, PublicKey(private)).KeyTag()})
	}
	return s, nil
}

// deterministic signs as RFC 6979 does.
type deterministic struct {
	*ecdsa.PrivateKey
	tag uint16
}

func (k deterministic) Sign(_ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return k.PrivateKey.Sign(nil, digest, opts)
}

type signature struct {
	signer  *Signer
	records []dns.RR
}

// sign returns a set's RRSIG records. They are made once, when they are first needed.
func (s *Signer) sign(data *set) []dns.RR {
	if cached := data.signature.Load(); cached != nil && cached.signer == s {
		return cached.records
	}
	records, header := data.records, data.records[0].Header()
	if strings.HasPrefix(header.Name, "*") && !strings.HasPrefix(header.Name, "*.") {
		// The library would take this name for a wildcard.
		records = slices.Clone(records)
		records[0] = dns.Copy(records[0])
		records[0].Header().Name = `\042` + header.Name[1:]
	}
	made := &signature{signer: s}
	for _, key := range s.keys {
		sig := s.template
		sig.KeyTag, sig.OrigTtl = key.tag, data.signedTTL
		if sig.Sign(key, records) == nil { // it fails only for records that cannot be sent either
			sig.Hdr.Name, sig.Hdr.Ttl = header.Name, header.Ttl
			made.records = append(made.records, &sig)
		}
	}
	data.signature.Store(made)
	return made.records
}

// covering returns the last node at or before key that is part of the NSEC chain.
func (z *Zone) covering(key Key) (n *node) {
	z.tree.DescendLessOrEqual(item{key: key}, func(it item) bool { n = it.node; return false })
	if above := z.locate(n.key).above; above != nil {
		return above
	}
	return n
}

// nsec returns a node's link of the chain. It is kept, and its signature with it, while it stays true.
func (z *Zone) nsec(n *node) *set {
	after := n.key + "\x00"
	if z.hides(n) {
		after = n.key.past()
	}
	next := z.from(after)
	if next == nil {
		next = z.apex
	}
	ttl := z.negative.records[0].Header().Ttl
	if cached := n.nsec.Load(); cached != nil {
		if link, ok := cached.records[0].(*dns.NSEC); ok && link.NextDomain == next.name() && link.Hdr.Ttl == ttl {
			return cached
		}
	}
	types := []uint16{dns.TypeRRSIG, dns.TypeNSEC}
	for _, s := range n.sets {
		if !z.isCut(n) || s.kind == dns.TypeNS || s.kind == dns.TypeDS {
			types = append(types, s.kind)
		}
	}
	slices.Sort(types)
	link := newSet(&dns.NSEC{
		Hdr:        dns.RR_Header{Name: n.name(), Rrtype: dns.TypeNSEC, Class: dns.ClassINET, Ttl: ttl},
		NextDomain: next.name(), TypeBitMap: types,
	})
	n.nsec.Store(link)
	return link
}
