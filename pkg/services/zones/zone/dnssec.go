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
	// A signature holds from a day before its period, for slow clocks, until three periods after it.
	backdating = 24 * time.Hour
	lifetime   = 4 * Period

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

// DNSKEY returns the record of a zone's one key, which signs both itself and the data.
func DNSKEY(origin string, public []byte) *dns.DNSKEY {
	return &dns.DNSKEY{
		Hdr:   dns.RR_Header{Name: origin, Rrtype: dns.TypeDNSKEY, Class: dns.ClassINET, Ttl: keyTTL},
		Flags: dns.ZONE | dns.SEP, Protocol: 3, Algorithm: dns.ECDSAP256SHA256,
		PublicKey: base64.StdEncoding.EncodeToString(public),
	}
}

// Signer makes one period's signatures for a zone. They are the same on every server.
type Signer struct {
	key      deterministic
	template dns.RRSIG
}

// NewSigner takes a key from GenerateKey.
func NewSigner(origin string, private, public []byte, period uint32) (*Signer, error) {
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), private)
	if err != nil {
		return nil, err
	}
	start := PeriodStart(period)
	return &Signer{deterministic{key}, dns.RRSIG{
		Algorithm: dns.ECDSAP256SHA256, KeyTag: DNSKEY(origin, public).KeyTag(), SignerName: origin,
		Inception: uint32(start.Add(-backdating).Unix()), Expiration: uint32(start.Add(lifetime).Unix()),
	}}, nil
}

// deterministic signs as RFC 6979 does.
type deterministic struct{ *ecdsa.PrivateKey }

func (k deterministic) Sign(_ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return k.PrivateKey.Sign(nil, digest, opts)
}

type signature struct {
	signer  *Signer
	records []dns.RR
}

// sign returns a set's RRSIG record. It is made once, when it is first needed.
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
	made, sig := &signature{signer: s}, s.template
	sig.OrigTtl = data.signedTTL
	if sig.Sign(s.key, records) == nil { // it fails only for records that cannot be sent either
		sig.Hdr.Name, sig.Hdr.Ttl = header.Name, header.Ttl
		made.records = []dns.RR{&sig}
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
