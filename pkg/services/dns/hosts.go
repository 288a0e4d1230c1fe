package dns

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/platform/hostsfile"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// The C library reads the whole hosts file for every name, so it gets no more lines
// than these. Those of the members come first, and published names have their own limit.
const (
	maxHostLines      = 16384
	maxPublishedLines = 2048
)

// hostEntries returns what the resolver would answer, as far as a hosts file can say it.
func (r *Resolver) hostEntries() []hostsfile.Entry {
	d := r.source.Directory()
	var hosts, published []hostsfile.Entry
	for _, suffix := range d.Suffixes {
		for _, h := range d.Hosts {
			hosts = r.appendEntries(hosts, maxHostLines, d, h.Name+"."+suffix)
		}
	}
	for _, n := range d.Names {
		if _, isHost := d.FindHost(n.Name); !isHost && !strings.HasPrefix(n.Name, "*") {
			published = r.appendEntries(published, maxPublishedLines, d, n.Name)
		}
	}
	// These come last, so that an address gives its whole name.
	var short []hostsfile.Entry
	for _, h := range d.Hosts {
		for _, name := range h.ShortNames {
			short = r.appendEntries(short, maxHostLines, d, name+"."+protocol.ConfirmedDomain)
		}
	}
	for i, e := range short {
		short[i].Name, short[i].Short = strings.TrimSuffix(e.Name, "."+protocol.ConfirmedDomain), true
	}
	return slices.Concat(hosts, published, short)
}

// appendEntries takes only members' addresses in the overlay. A line also
// names its address, so with any other a member could rename another host.
func (r *Resolver) appendEntries(entries []hostsfile.Entry, limit int, d *Directory, name string) []hostsfile.Entry {
	if len(entries) >= limit {
		return entries
	}
	x := d.index()
	for _, a := range r.localAddressesOf(x, name+".") {
		if len(entries) < limit && x.members[a] && slices.ContainsFunc(d.Subnets, func(p netip.Prefix) bool { return p.Contains(a) }) {
			entries = append(entries, hostsfile.Entry{Addr: a, Name: name})
		}
	}
	return entries
}

// localAddressesOf follows a name for as long as the directory decides where it leads.
func (r *Resolver) localAddressesOf(x *index, name string) (addrs []netip.Addr) {
	for range maxAliases + 1 {
		if _, inZone := r.askAuthorities(new(dns.Msg), dns.Question{Name: name, Qtype: dns.TypeA, Qclass: dns.ClassINET}, new(dns.Msg)); inZone {
			return nil
		}
		records, _, _ := r.lookup(x, name)
		if alias := slices.IndexFunc(records, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeCNAME }); alias >= 0 {
			name = dns.CanonicalName(dns.Field(records[alias], 1))
			continue
		}
		for _, rr := range records {
			if isAddressType(rr.Header().Rrtype) {
				a, _ := netip.ParseAddr(dns.Field(rr, 1))
				addrs = append(addrs, a)
			}
		}
		break
	}
	return addrs
}
