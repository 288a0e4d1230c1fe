package server

import (
	"encoding/binary"
	"slices"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/services/dns/server"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

const (
	headerSize = 12
	// transferSize is where a message of a transfer ends. Compression reaches no further.
	transferSize = 16 << 10
)

func opcode(wire []byte) int { return int(wire[2] >> 3 & 0xf) }

// exchange answers one message after another, and reuses its memory.
type exchange struct {
	*Server
	stream func(wire []byte) error // sends a message over TCP; nil over UDP

	query, reply dns.Msg
	edns         *dns.OPT // the query's, or nil
	opt          dns.OPT  // the reply's
	tsig         signing
	masked       []int // where the library has seen other types than were sent
}

// respond returns the answer to a message, in room if it fits, or nil if there is to be none.
func (x *exchange) respond(wire, room []byte) []byte {
	const isResponse = 0x80
	if len(wire) < headerSize || wire[2]&isResponse != 0 {
		return nil
	}
	x.query, x.edns, x.tsig, x.masked = dns.Msg{}, nil, signing{}, nil
	x.reply = dns.Msg{
		MsgHdr:   dns.MsgHdr{Id: binary.BigEndian.Uint16(wire), Response: true, Opcode: opcode(wire)},
		Compress: true, Answer: x.reply.Answer[:0], Ns: x.reply.Ns[:0], Extra: x.reply.Extra[:0],
	}
	readable, ok := x.unpack(wire)
	if !ok || !x.wellFormed() {
		x.reply.Rcode = dns.RcodeFormatError
		return x.pack(room)
	}
	x.reply.Question, x.edns = x.query.Question, x.query.IsEdns0()
	x.reply.RecursionDesired, x.reply.CheckingDisabled = x.query.RecursionDesired, x.query.CheckingDisabled

	q := x.query.Question[0]
	switch {
	case x.query.IsTsig() != nil && !x.verify(wire, readable):
		x.denied.Add(1)
		x.reply.Rcode = dns.RcodeNotAuth
	case x.edns != nil && x.edns.Version() != 0:
		x.reply.Rcode = dns.RcodeBadVers
	case x.query.Opcode != dns.OpcodeQuery && x.query.Opcode != dns.OpcodeUpdate:
		x.reply.Rcode = dns.RcodeNotImplemented
	case q.Qclass != dns.ClassINET && q.Qclass != dns.ClassANY:
		x.reply.Rcode = dns.RcodeRefused
	case x.query.Opcode == dns.OpcodeUpdate:
		x.reply.Rcode = x.update(q)
	case q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR:
		if !x.transfer(q) {
			return nil
		}
	default:
		if _, found := x.zones.Respond(&x.reply, q, x.edns != nil && x.edns.Do()); !found {
			x.reply.Rcode = dns.RcodeRefused
		}
	}
	return x.pack(room)
}

// wellFormed requires one question, at most one OPT record, and that any TSIG record is last and has data.
func (x *exchange) wellFormed() bool {
	options := 0
	for i, rr := range x.query.Extra {
		if rr.Header().Rrtype == dns.TypeOPT {
			options++
		} else if tsig, ok := rr.(*dns.TSIG); ok && (i != len(x.query.Extra)-1 || tsig.Algorithm == "") {
			return false
		}
	}
	return len(x.query.Question) == 1 && options <= 1
}

// authorise returns why the message may not act on the zone that it names, or RcodeSuccess.
func (x *exchange) authorise(q dns.Question, allowed bool) int {
	switch {
	case !allowed:
		x.denied.Add(1)
		return dns.RcodeRefused
	case dns.CanonicalName(q.Name) != x.tsig.authority.Origin():
		return dns.RcodeNotAuth
	case x.tsig.authority.Zone() == nil:
		return dns.RcodeServerFailure
	}
	return dns.RcodeSuccess
}

func (x *exchange) update(q dns.Question) (rcode int) {
	if q.Qtype != dns.TypeSOA {
		return dns.RcodeFormatError
	}
	if rcode = x.authorise(q, x.tsig.key.Update); rcode != dns.RcodeSuccess {
		return rcode
	}
	if rcode = x.tsig.authority.Update(&x.query); rcode == dns.RcodeSuccess {
		x.updated.Add(1)
	}
	return rcode
}

// transfer sends all of a zone's messages but the last, which it leaves in the
// reply, and reports whether the client took them. IXFR gets the whole zone too,
// or the SOA alone if the client is up to date or asks over UDP (RFC 1995).
func (x *exchange) transfer(q dns.Question) bool {
	if x.reply.Rcode = x.authorise(q, x.tsig.key.Transfer); x.reply.Rcode != dns.RcodeSuccess {
		return true
	}
	if x.stream == nil && q.Qtype == dns.TypeAXFR {
		x.reply.Rcode = dns.RcodeNotImplemented
		return true
	}
	z := x.tsig.authority.Zone()
	x.reply.Authoritative = true
	current := q.Qtype == dns.TypeIXFR && len(x.query.Ns) == 1 && x.query.Ns[0].Header().Rrtype == dns.TypeSOA &&
		!zone.Later(zone.Serial(z.SOA()), zone.Serial(x.query.Ns[0]))
	if x.stream != nil && !current {
		size, least := 0, 2 // an SOA alone in the first message would say that nothing has changed
		for rr := range z.Transfer() {
			if size += dns.Len(rr); size > transferSize && len(x.reply.Answer) >= least {
				if wire := x.pack(nil); wire == nil || x.stream(wire) != nil || x.reply.Rcode != dns.RcodeSuccess {
					return false
				}
				x.reply.Answer, size, least = x.reply.Answer[:0], dns.Len(rr), 1
			}
			x.reply.Answer = append(x.reply.Answer, rr)
		}
		x.transfers.Add(1)
	}
	x.reply.Answer = append(x.reply.Answer, z.SOA())
	return true
}

// pack returns the reply within the size that the client takes. Addresses that
// only save a question go first. Nothing else is sent in part, glue included (RFC 9471).
func (x *exchange) pack(room []byte) []byte {
	limit, m := x.limit(), &x.reply
	wire, err := x.packWith(m.Extra, room)
	isReferral := slices.ContainsFunc(m.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeNS })
	if len(wire) > limit && !isReferral {
		wire, err = x.packWith(nil, room)
	}
	if err != nil || len(wire) > limit {
		if m.Answer, m.Ns, m.Truncated = nil, nil, err == nil && x.stream == nil; !m.Truncated {
			m.Rcode = dns.RcodeServerFailure
		}
		wire, _ = x.packWith(nil, room) // nil if it fails even now
	}
	if x.tsig.request != nil && wire != nil {
		return x.tsig.sign(m)
	}
	return wire
}

func (x *exchange) packWith(extra []dns.RR, room []byte) ([]byte, error) {
	x.reply.Extra = slices.DeleteFunc(extra, func(rr dns.RR) bool { return rr == &x.opt })
	if x.edns != nil {
		x.opt = dns.OPT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeOPT, Class: server.MaxDatagram}}
		x.opt.SetDo(x.edns.Do())
		x.reply.Extra = append(x.reply.Extra, &x.opt)
	}
	return x.reply.PackBuffer(room)
}

// limit returns the size that the reply may have before it is signed.
func (x *exchange) limit() int {
	size := dns.MinMsgSize
	if x.stream != nil {
		size = dns.MaxMsgSize
	} else if x.edns != nil {
		size = min(max(size, int(x.edns.UDPSize())), server.MaxDatagram)
	}
	if x.tsig.request != nil {
		size -= dns.Len(x.tsig.request)
	}
	return size
}
