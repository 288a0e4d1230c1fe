package server

import (
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/services/zones/rdata"
)

// The library changes the data of some records as it unpacks them, and fails on others that are valid.
// So it gets an update with the prerequisites and changes under a type that it does not know.
const (
	unknownType = 65534
	fixedSize   = 10 // of a record's type, class, TTL and length
)

// maskTypes returns that copy of an update, and where each of those records has its type.
// It stops at a fault, which the library then finds too.
func maskTypes(wire []byte) (masked []byte, types []int) {
	count := func(at int) int { return int(binary.BigEndian.Uint16(wire[at:])) }
	masked = slices.Clone(wire)
	_, at, err := dns.UnpackDomainName(wire, headerSize)
	if at += 4; err != nil || count(4) != 1 {
		return masked, nil
	}
	for range count(6) + count(8) {
		if _, at, err = dns.UnpackDomainName(wire, at); err != nil || at+fixedSize > len(wire) {
			break
		}
		binary.BigEndian.PutUint16(masked[at:], unknownType)
		types, at = append(types, at), at+fixedSize+count(at+fixedSize-2)
	}
	return masked, types
}

// unpack reads a message into the query, with the records of an update as *dns.RFC3597.
// It returns the message as the library can read it.
func (x *exchange) unpack(wire []byte) (readable []byte, ok bool) {
	if !isUpdate(wire) {
		return wire, x.query.Unpack(wire) == nil
	}
	masked, types := maskTypes(wire)
	if x.query.Unpack(masked) != nil || len(x.query.Answer)+len(x.query.Ns) != len(types) {
		return nil, false
	}
	for i, rr := range slices.Concat(x.query.Answer, x.query.Ns) {
		record, ok := rr.(*dns.RFC3597)
		if !ok {
			return nil, false
		}
		start := types[i] + fixedSize
		record.Hdr.Rrtype = binary.BigEndian.Uint16(wire[types[i]:])
		record.Rdata = hex.EncodeToString(rdata.Expand(record.Hdr.Rrtype, wire[:start+int(record.Hdr.Rdlength)], start))
	}
	x.masked = types
	return masked, true
}
