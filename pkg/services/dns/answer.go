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
	// Answer returns nil if the question is not in one of them.
	Answer(query *dns.Msg) *dns.Msg
}

// Answer answers from the directory, and follows its CNAMEs wherever they lead.
func (r *Resolver) Answer(ctx context.Context, _ netip.Addr, query *dns.Msg) *dns.Msg {
	r.questions.Add(1)
	q := query.Question[0]
	answer := &dns.Msg{MsgHdr: dns.MsgHdr{RecursionAvailable: r.config.Forward}}
	if q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		answer.Rcode = dns.RcodeRefused
		return answer
	}
	x := r.source.Directory().index()
	for aliases := range maxAliases + 1 {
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
			answer.Ns = []dns.RR{soa(zone)}
		}
		if !exists {
			answer.Rcode = dns.RcodeNameError
		}
		return answer
	}
	answer.Answer, answer.Authoritative, answer.Rcode = nil, false, dns.RcodeServerFailure
	return answer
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
	rest.Answer = append(sofar.Answer, rest.Answer...)
	rest.RecursionAvailable = sofar.RecursionAvailable
	return rest
}

var errNoForwarding = errors.New("forwarding is off")

func (r *Resolver) askElsewhere(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	for _, authority := range r.config.Authorities {
		if answer := authority.Answer(query); answer != nil {
			return answer, nil
		}
	}
	if !r.config.Forward {
		return nil, errNoForwarding
	}
	r.forwarded.Add(1)
	answer, err := r.forwarder.Ask(ctx, query, r.upstream(dns.CanonicalName(query.Question[0].Name)))
	if err == nil {
		// We are neither its authority, nor have we checked its signatures.
		answer.Authoritative, answer.AuthenticatedData = false, false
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
	if r.split.Load() && enclosing(name, r.allowed) != "" {
		// systemd-resolved would only hand this one back to us.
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
