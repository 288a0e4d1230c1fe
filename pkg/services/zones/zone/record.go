package zone

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"math"
	"strings"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/services/zones/rdata"
)

// Pack returns a record's RDATA, uncompressed.
func Pack(rr dns.RR) ([]byte, error) {
	const rootHeader = 11
	rr = dns.Copy(rr) // packing writes to the header
	rr.Header().Name = "."
	wire := make([]byte, dns.Len(rr)+1)
	end, err := dns.PackRR(rr, wire, 0, nil, false)
	if err != nil {
		return nil, err
	}
	return wire[rootHeader:end], nil
}

// Unpack returns the record of class IN that has this RDATA, and packs to exactly that again.
// It is a *dns.RFC3597 if the library's own type would not. Unlike Normal, it takes what is rdata.Tolerated.
func Unpack(name string, kind uint16, ttl uint32, data []byte) (dns.RR, error) {
	switch {
	case IsMeta(kind):
		return nil, fmt.Errorf("%s is no type that a zone can hold", dns.Type(kind))
	case ttl > math.MaxInt32:
		return nil, fmt.Errorf("a TTL can be at most %d", math.MaxInt32)
	}
	if err := cmp.Or(rdata.Check(kind, data), rdata.CheckOwner(kind, name)); err != nil && !rdata.Tolerated(kind, data) {
		return nil, err
	}
	header := dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl, Rdlength: uint16(len(data))}
	if rr, _, err := dns.UnpackRRWithHeader(header, data, 0); err == nil {
		if again, err := Pack(mend(rr)); err == nil && bytes.Equal(again, data) {
			return rr, nil
		}
	}
	return &dns.RFC3597{Hdr: header, Rdata: hex.EncodeToString(data)}, nil
}

// mend corrects, in place, a record that the library has unpacked. In two types
// that leaves backslashes bare, and would take them for escapes later.
func mend(rr dns.RR) dns.RR {
	switch rr := rr.(type) {
	case *dns.CAA:
		rr.Value = strings.ReplaceAll(rr.Value, `\`, `\\`)
	case *dns.URI:
		rr.Target = strings.ReplaceAll(rr.Target, `\`, `\\`)
	}
	return rr
}

// Normal returns a record as every member will have it, under its canonical name.
func Normal(rr dns.RR) (dns.RR, error) {
	h := rr.Header()
	name, err := Canonical(h.Name)
	if err != nil {
		return nil, err
	}
	data, err := Pack(rr)
	if err == nil {
		err = rdata.Check(h.Rrtype, data)
	}
	if err != nil {
		return nil, err
	}
	return Unpack(name, h.Rrtype, h.Ttl, data)
}

// IsMeta reports whether a type exists only in messages (RFC 6895).
func IsMeta(kind uint16) bool { return kind == 0 || kind == dns.TypeOPT || 128 <= kind && kind <= 255 }

// IsProof reports whether records of a type are what signing a zone produces.
func IsProof(kind uint16) bool {
	return kind == dns.TypeRRSIG || kind == dns.TypeNSEC || kind == dns.TypeNSEC3 || kind == dns.TypeNSEC3PARAM
}

// Clash reports whether one name cannot have both types, because one is CNAME (RFC 4035, section 2.5).
func Clash(a, b uint16) bool {
	if b == dns.TypeCNAME {
		a, b = b, a
	}
	return a == dns.TypeCNAME && b != dns.TypeCNAME && b != dns.TypeRRSIG && b != dns.TypeNSEC && b != dns.TypeKEY
}

// IsSingle reports whether a name can have only one record of a type.
func IsSingle(kind uint16) bool {
	return kind == dns.TypeCNAME || kind == dns.TypeDNAME || kind == dns.TypeSOA
}

// Target returns the name that an answer with this record goes on to, or "".
func Target(rr dns.RR) string {
	switch rr := rr.(type) {
	case *dns.CNAME:
		return rr.Target
	case *dns.DNAME:
		return rr.Target
	case *dns.NS:
		return rr.Ns
	case *dns.MX:
		return rr.Mx
	case *dns.SRV:
		return rr.Target
	}
	return ""
}

// Serial returns the serial of an SOA record.
func Serial(rr dns.RR) uint32 {
	if soa, ok := rr.(*dns.SOA); ok {
		return soa.Serial
	}
	return 0
}

// WithSerial returns an SOA record with another serial, and any other record as it is.
func WithSerial(rr dns.RR, serial uint32) dns.RR {
	if soa, ok := rr.(*dns.SOA); ok {
		changed := *soa
		changed.Serial = serial
		return &changed
	}
	return rr
}

// Later reports whether serial a comes after b (RFC 1982).
func Later(a, b uint32) bool { return int32(a-b) > 0 }
