package zone

import (
	"slices"

	"github.com/miekg/dns"
)

// MaxAliases is how many CNAMEs and DNAMEs in a row one answer follows.
const MaxAliases = 16

// Question is what a client asks about a name within the zone.
type Question struct {
	Name   string
	Key    Key
	Type   uint16
	DNSSEC bool // the client wants signatures and denials
}

// reply is an answer in the making. Its Question moves on with each alias.
type reply struct {
	*Zone
	Question
	msg *dns.Msg
}

// Answer fills in the sections, the code and the AA flag of msg. It follows
// aliases to names for which ours reports true; ours must report false outside
// the zone. If the answer ends in an alias of another name, it returns that name.
func (z *Zone) Answer(msg *dns.Msg, q Question, ours func(Key) bool) (onward string) {
	q.DNSSEC = q.DNSSEC && z.signer != nil
	r := reply{z, q, msg}
	msg.Authoritative = true
	visited := make([]Key, 0, MaxAliases)
	for range MaxAliases {
		target := r.step()
		if target == "" {
			return ""
		}
		visited = append(visited, r.Key)
		key, _ := KeyOf(target) // step has checked it
		if !ours(key) {
			return target
		} else if slices.Contains(visited, key) {
			break
		}
		r.Name, r.Key = target, key
	}
	return ""
}

// step answers for one name, and returns the next if that is an alias (RFC 1034, section 4.3.2).
func (r *reply) step() (target string) {
	p := r.locate(r.Key)
	switch {
	case r.isCut(p.above):
		r.refer(p.above)
	case p.above != nil:
		return r.redirect(p.above)
	case r.isCut(p.node) && r.Type != dns.TypeDS:
		r.refer(p.node)
	case p.closest == r.Key:
		return r.answerFrom(p.node, r.Key)
	default:
		wildcard := p.closest + "*\x00"
		n, exists := r.probe(wildcard)
		if !exists {
			r.msg.Rcode = dns.RcodeNameError
		}
		target = r.answerFrom(n, wildcard)
		r.prove(r.Key)
	}
	return target
}

// answerFrom answers with what n has, if anything. source is the name asked for, or its wildcard.
func (r *reply) answerFrom(n *node, source Key) (target string) {
	start := len(r.msg.Answer)
	switch s, alias := r.pick(n), n.get(dns.TypeCNAME); {
	case n != nil && r.signer != nil && r.Type == dns.TypeRRSIG:
		r.msg.Answer = append(r.msg.Answer, slices.DeleteFunc(r.appendNode(nil, n, true),
			func(rr dns.RR) bool { return rr.Header().Rrtype != dns.TypeRRSIG })...)
	case s != nil:
		r.msg.Answer = r.appendSet(r.msg.Answer, s, r.DNSSEC)
		if s.kind == dns.TypeNS || s.kind == dns.TypeMX || s.kind == dns.TypeSRV {
			r.addAddresses(s)
		}
	case alias != nil:
		r.msg.Answer = r.appendSet(r.msg.Answer, alias, r.DNSSEC)
		target = Target(alias.records[0])
	default:
		r.msg.Ns = r.appendSet(r.msg.Ns, r.negative, r.DNSSEC)
		r.prove(source)
	}
	if source != r.Key {
		for i := start; i < len(r.msg.Answer); i++ {
			r.msg.Answer[i] = dns.Copy(r.msg.Answer[i])
			r.msg.Answer[i].Header().Name = r.Name
		}
	}
	return target
}

// pick returns the set that is asked for, or nil. ANY gets just one (RFC 8482).
func (r *reply) pick(n *node) *set {
	switch {
	case n == nil:
		return nil
	case r.Type == dns.TypeANY:
		return n.sets[0]
	case r.Type == dns.TypeNSEC && r.signer != nil:
		return r.nsec(n)
	}
	return n.get(r.Type)
}

// refer sends the client to the servers of a delegated name.
func (r *reply) refer(cut *node) {
	servers := cut.get(dns.TypeNS)
	r.msg.Authoritative = len(r.msg.Answer) > 0
	r.msg.Ns = append(r.msg.Ns, servers.records...)
	if ds := cut.get(dns.TypeDS); ds != nil && r.DNSSEC {
		r.msg.Ns = r.appendSet(r.msg.Ns, ds, true)
	} else {
		r.prove(cut.key)
	}
	r.addAddresses(servers)
}

// redirect applies a DNAME (RFC 6672).
func (r *reply) redirect(n *node) (target string) {
	s := n.get(dns.TypeDNAME)
	dname := s.records[0]
	if !slices.Contains(r.msg.Answer, dname) {
		r.msg.Answer = r.appendSet(r.msg.Answer, s, r.DNSSEC)
	}
	suffix, _ := dns.PrevLabel(r.Name, dns.CountLabel(n.name()))
	if target = r.Name[:suffix]; Target(dname) != "." {
		target += Target(dname)
	}
	if _, fits := KeyOf(target); !fits {
		r.msg.Rcode = dns.RcodeYXDomain
		return ""
	}
	header := dns.RR_Header{Name: r.Name, Rrtype: dns.TypeCNAME, Class: dns.ClassINET, Ttl: dname.Header().Ttl}
	r.msg.Answer = append(r.msg.Answer, &dns.CNAME{Hdr: header, Target: target})
	if r.Type == dns.TypeCNAME {
		return ""
	}
	return target
}

// addAddresses saves the client from asking for the hosts that s names. Only name servers get glue.
func (r *reply) addAddresses(s *set) {
	for _, rr := range s.records {
		key, _ := KeyOf(Target(rr))
		n := r.exact(key)
		if n == nil {
			continue
		}
		glue := r.isCut(n) || r.locate(key).above != nil
		if glue && s.kind != dns.TypeNS {
			continue
		}
		for _, addresses := range []*set{n.get(dns.TypeA), n.get(dns.TypeAAAA)} {
			if addresses != nil && !slices.Contains(r.msg.Extra, addresses.records[0]) {
				r.msg.Extra = r.appendSet(r.msg.Extra, addresses, r.DNSSEC && !glue)
			}
		}
	}
}

// prove adds the NSEC record that lists a name's types, or shows that it has none.
func (r *reply) prove(key Key) {
	if !r.DNSSEC {
		return
	}
	proof := r.nsec(r.covering(key))
	if !slices.ContainsFunc(r.msg.Ns, func(rr dns.RR) bool { return dns.IsDuplicate(rr, proof.records[0]) }) {
		r.msg.Ns = r.appendSet(r.msg.Ns, proof, true)
	}
}
