package dns

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns/forward"
)

// maxAliases is how many CNAMEs in a row are followed.
const maxAliases = 8

// Authority answers for domains of its own.
type Authority interface {
	// Respond adds to msg the answer to q, if that is in one of them. onward is
	// the name elsewhere to which the answer's last CNAME leads, or "".
	Respond(msg *dns.Msg, q dns.Question, dnssec bool) (onward string, found bool)
}

// Answer answers from the authorities and the directory, and follows their CNAMEs wherever they lead.
func (r *Resolver) Answer(ctx context.Context, _ netip.Addr, query *dns.Msg) *dns.Msg {
	r.questions.Add(1)
	q := query.Question[0]
	answer := &dns.Msg{MsgHdr: dns.MsgHdr{RecursionAvailable: r.config.Forward}}
	if q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		answer.Rcode = dns.RcodeRefused
		return answer
	}
	x := r.source.Directory().index()
	for range maxAliases + 1 {
		if onward, found := r.askAuthorities(query, q, answer); found && (onward == "" || !query.RecursionDesired) {
			return answer
		} else if found {
			q.Name = onward
			continue
		}
		aliases := len(answer.Answer)
		records, zone, exists := r.lookup(x, dns.CanonicalName(q.Name))
		if zone == "" {
			return r.answerElsewhere(ctx, query, q, answer)
		}
		answer.Authoritative = true
		alias := slices.IndexFunc(records, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeCNAME })
		if alias >= 0 && q.Qtype != dns.TypeCNAME && q.Qtype != dns.TypeANY {
			answer.Answer = append(answer.Answer, named(records[alias], q.Name))
			q.Name = dns.Field(records[alias], 1)
			continue
		}
		for _, rr := range records {
			if rr.Header().Rrtype == q.Qtype || q.Qtype == dns.TypeANY {
				answer.Answer = append(answer.Answer, named(rr, q.Name))
			}
		}
		if len(answer.Answer) == aliases {
			answer.Ns = append(answer.Ns, soa(zone))
		}
		if !exists {
			answer.Rcode = dns.RcodeNameError
		}
		return answer
	}
	answer.Answer, answer.Ns, answer.Authoritative, answer.Rcode = nil, nil, false, dns.RcodeServerFailure
	return answer
}

// askAuthorities comes before the directory, or a member could publish a name
// in another's zone. The network's own domains are the directory's alone.
func (r *Resolver) askAuthorities(query *dns.Msg, q dns.Question, answer *dns.Msg) (onward string, found bool) {
	if r.source.Directory().isReserved(q.Name) {
		return "", false
	}
	opt := query.IsEdns0()
	for _, authority := range r.config.Authorities {
		if onward, found = authority.Respond(answer, q, opt != nil && opt.Do()); found {
			break
		}
	}
	return onward, found
}

// lookup returns the records of name and the zone in which it lies. The zone is
// "" if the directory has no say over that name.
func (r *Resolver) lookup(x *index, name string) (records []dns.RR, zone string, exists bool) {
	if zone = enclosing(name, x.zones); zone != "" {
		if name == zone {
			records = []dns.RR{soa(zone)}
		}
		set := x.find(name, func(domain string) bool { return len(domain) > len(zone) })
		if set != nil {
			records = append(records, set.all()...)
		}
		return records, zone, set != nil || name == zone || x.branches[name]
	}
	if set := x.sets[name]; set != nil && isReverse(name) {
		return set.all(), name, true
	}
	allowed := func(domain string) bool { return enclosing(domain, r.allowed) != "" }
	if allowed(name) {
		if set := x.find(name, allowed); set != nil {
			return set.all(), name, true
		}
	}
	return nil, "", false
}

func isReverse(name string) bool {
	return dns.IsSubDomain("in-addr.arpa.", name) || dns.IsSubDomain("ip6.arpa.", name)
}

// answerElsewhere answers q from beyond the directory. sofar holds the CNAMEs
// that led to q, if any did.
func (r *Resolver) answerElsewhere(ctx context.Context, query *dns.Msg, q dns.Question, sofar *dns.Msg) *dns.Msg {
	onward := *query
	onward.Question = []dns.Question{q}
	rest, err := r.askElsewhere(ctx, &onward)
	switch {
	case errors.Is(err, errNoForwarding) && len(sofar.Answer) > 0:
		return sofar // the client can follow the CNAME itself
	case errors.Is(err, errNoForwarding):
		sofar.Rcode = dns.RcodeRefused
		return sofar
	case err != nil:
		r.failures.Add(1)
		sofar.Answer, sofar.Authoritative, sofar.Rcode = nil, false, dns.RcodeServerFailure
		return sofar
	}
	rest.Answer, rest.Ns = append(sofar.Answer, rest.Answer...), append(sofar.Ns, rest.Ns...)
	rest.RecursionAvailable = sofar.RecursionAvailable
	return rest
}

var errNoForwarding = errors.New("forwarding is off")

func (r *Resolver) askElsewhere(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	if !r.config.Forward {
		return nil, errNoForwarding
	}
	r.forwarded.Add(1)
	answer, err := r.forwarder.Ask(ctx, query, r.upstream(dns.CanonicalName(query.Question[0].Name)))
	if err == nil {
		answer.AuthenticatedData = false // we have not checked its signatures
	}
	return answer, err
}

// upstream returns whom to ask about name.
func (r *Resolver) upstream(name string) forward.Upstream {
	if len(r.config.Upstreams) > 0 {
		return forward.Upstream{Servers: r.config.Upstreams, Disjoint: true}
	}
	if shared := r.networkUpstreams.Load(); shared != nil && len(*shared) > 0 {
		return forward.Upstream{Servers: *shared}
	}
	conf := &r.hostConf
	if r.split.Load() && (enclosing(name, r.allowed) != "" || dns.CountLabel(name) == 1 && r.source.Directory().hasShortNames()) {
		// systemd-resolved would only hand this one back to us. It sends single labels to any interface with a search domain.
		conf = &r.uplinkConf
	}
	return forward.Upstream{Servers: slices.DeleteFunc(slices.Clone(conf.Servers()), r.listensOn)}
}

// named returns a copy of rr under the name as it was asked, letter case included.
func named(rr dns.RR, name string) dns.RR {
	rr = dns.Copy(rr)
	rr.Header().Name = name
	return rr
}

// soa says for how long the absence of a name or type in zone may be cached.
func soa(zone string) dns.RR {
	return named(&dns.SOA{
		Hdr: header(dns.TypeSOA), Ns: protocol.Domain + ".", Mbox: "nobody.invalid.",
		Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, Minttl: ttl,
	}, zone)
}
