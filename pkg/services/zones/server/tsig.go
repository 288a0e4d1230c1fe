package server

import (
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// fudge is how far apart, in seconds, a client's clock and ours may be.
const fudge = 300

// signing is the TSIG (RFC 8945) state of one exchange. The zero value allows nothing.
type signing struct {
	request *dns.TSIG
	secret  string
	failure uint16 // the TSIG error, or 0

	// These are set only once the request has been verified.
	authority Authority
	key       protocol.ZoneKey

	mac       string // of the message before
	continued bool   // that was one of ours
}

// verify checks the query's signature against the keys of the zone that it is about.
func (x *exchange) verify(wire, readable []byte) bool {
	t := &x.tsig
	t.request = x.query.IsTsig()
	t.mac, t.failure = t.request.MAC, dns.RcodeBadKey
	authority := x.zones.Enclosing(x.query.Question[0].Name)
	if authority == nil {
		return false
	}
	key, secret, found := authority.Key(dns.CanonicalName(t.request.Hdr.Name))
	if !found || dns.CanonicalName(t.request.Algorithm) != dns.Fqdn(key.Algorithm) {
		return false
	}
	t.secret = base64.StdEncoding.EncodeToString(secret)
	switch err := dns.TsigVerifyWithProvider(slices.Clone(readable), verifier{secret, wire, x.masked}, "", false); {
	case errors.Is(err, dns.ErrTime):
		t.failure = dns.RcodeBadTime
	case err != nil:
		t.failure = dns.RcodeBadSig
	default:
		t.failure, t.authority, t.key = 0, authority, key
	}
	return t.failure == 0
}

// verifier checks a MAC over the message as it was sent, and not as the library has read it.
type verifier struct {
	secret, wire []byte
	masked       []int
}

// Generate takes the message without its TSIG record, followed by that record's variables.
func (v verifier) Generate(signed []byte, t *dns.TSIG) ([]byte, error) {
	algorithm := map[string]func() hash.Hash{
		dns.HmacSHA1: sha1.New, dns.HmacSHA224: sha256.New224, dns.HmacSHA256: sha256.New, dns.HmacSHA384: sha512.New384, dns.HmacSHA512: sha512.New,
	}[dns.CanonicalName(t.Algorithm)]
	if algorithm == nil {
		return nil, dns.ErrKeyAlg
	}
	for _, at := range v.masked {
		copy(signed[at:], v.wire[at:at+2])
	}
	mac := hmac.New(algorithm, v.secret)
	mac.Write(signed)
	return mac.Sum(nil), nil
}

func (v verifier) Verify(signed []byte, t *dns.TSIG) error {
	want, err := v.Generate(signed, t)
	if given, _ := hex.DecodeString(t.MAC); err == nil && !hmac.Equal(given, want) {
		return dns.ErrSig
	}
	return err
}

// sign packs a reply with its TSIG record, which has no MAC if the request's was wrong.
func (t *signing) sign(reply *dns.Msg) []byte {
	now := uint64(time.Now().Unix())
	record := &dns.TSIG{
		Hdr:       dns.RR_Header{Name: t.request.Hdr.Name, Rrtype: dns.TypeTSIG, Class: dns.ClassANY},
		Algorithm: t.request.Algorithm, TimeSigned: now, Fudge: fudge, OrigId: reply.Id, Error: t.failure,
	}
	if t.failure == dns.RcodeBadTime {
		record.TimeSigned, record.OtherLen, record.OtherData = t.request.TimeSigned, 6, fmt.Sprintf("%012x", now)
	}
	signed := *reply
	signed.Extra = append(slices.Clip(reply.Extra), record)
	if t.failure == dns.RcodeBadKey || t.failure == dns.RcodeBadSig {
		// The library would clear the time too, and clients would blame their clock.
		wire, _ := signed.Pack() // nil if it fails
		return wire
	}
	wire, mac, _ := dns.TsigGenerate(&signed, t.secret, t.mac, t.continued) // likewise
	t.mac, t.continued = mac, true
	return wire
}
