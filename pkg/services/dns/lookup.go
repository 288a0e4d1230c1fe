package dns

import (
	"context"
	"net/netip"

	"github.com/miekg/dns"
)

// Addresses returns what a name of the network leads to, IPv4 first, for a node
// that asks no resolver. If it is no such name, or an alias for one beyond the
// network, elsewhere is the name to ask others about.
func (d *Directory) Addresses(name string) (addrs []netip.Addr, elsewhere string) {
	r := &Resolver{source: NewFeed(d)}
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		answer := r.Answer(context.Background(), netip.Addr{}, new(dns.Msg).SetQuestion(dns.Fqdn(name), kind))
		if answer.Rcode == dns.RcodeRefused {
			return nil, name
		}
		for _, rr := range answer.Answer {
			if alias, ok := rr.(*dns.CNAME); ok {
				elsewhere = alias.Target
			} else if addr, err := netip.ParseAddr(dns.Field(rr, 1)); err == nil {
				addrs = append(addrs, addr)
			}
		}
	}
	if len(addrs) > 0 || enclosing(dns.CanonicalName(elsewhere), d.index().zones) != "" {
		return addrs, ""
	}
	return nil, elsewhere
}
