package dns

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// index is a Directory laid out for questions. Its names are in lower case and
// have the final dot.
type index struct {
	labels  map[peer.ID]string
	members map[netip.Addr]bool
	guests  map[netip.Addr]bool // among those
	// zones are the domains in which a name that we do not know does not exist.
	zones map[string]bool
	sets  map[string]*recordSet // by name or wildcard
	// branches are the names that have others below them.
	branches map[string]bool
}

// recordSet is all the records of one name. They are shared, and have no name
// of their own.
type recordSet struct {
	once      sync.Once
	records   []dns.RR
	unparsed  Records // left for the first question, since most names never get one
	publisher peer.ID
}

func (s *recordSet) all() []dns.RR {
	s.once.Do(func() {
		isHost := len(s.records) > 0
		for _, rr := range parseRecords(s.unparsed) {
			if !isHost || !isAddressType(rr.Header().Rrtype) {
				s.records = append(s.records, rr)
			}
		}
	})
	return s.records
}

// isAddressType reports whether records of that type decide where a name leads.
func isAddressType(kind uint16) bool {
	return kind == dns.TypeA || kind == dns.TypeAAAA || kind == dns.TypeCNAME
}

func newIndex(d *Directory) *index {
	x := &index{
		labels: map[peer.ID]string{}, members: map[netip.Addr]bool{}, guests: map[netip.Addr]bool{},
		zones: map[string]bool{}, sets: map[string]*recordSet{}, branches: map[string]bool{},
	}
	for _, zone := range d.zones() {
		x.zones[zone+"."] = true
	}
	knowsSubnet := slices.ContainsFunc(d.Subnets, func(p netip.Prefix) bool { return p.Addr().Is4() })
	for _, h := range d.Hosts {
		x.labels[peer.ID(h.ID)] = h.Name
		for _, suffix := range d.Suffixes {
			set := x.set(h.Name + "." + suffix + ".")
			for _, a := range h.Addresses {
				set.records = append(set.records, addressRecord(a))
			}
		}
		for _, a := range h.Addresses {
			// Any address can be claimed. That must not rename one outside the
			// overlay, or open the resolver to it.
			if (knowsSubnet || !a.IsPrivate()) && !slices.ContainsFunc(d.Subnets, func(p netip.Prefix) bool { return p.Contains(a) }) {
				continue
			}
			x.members[a], x.guests[a] = true, h.Guest
			for _, short := range h.ShortNames {
				set := x.set(short + "." + protocol.ConfirmedDomain + ".")
				set.records = append(set.records, addressRecord(a))
			}
			x.set(reverseName(a) + ".").records = []dns.RR{&dns.PTR{Hdr: header(dns.TypePTR), Ptr: h.Name + "." + protocol.Domain + "."}}
		}
	}
	for _, n := range d.Names {
		set := x.set(n.Name + ".")
		set.unparsed, set.publisher = n.Records, peer.ID(n.Owner)
	}
	return x
}

func (x *index) set(name string) *recordSet {
	if x.sets[name] == nil {
		x.sets[name] = &recordSet{}
		for parent := range parents(name) {
			x.branches[parent] = true
		}
	}
	return x.sets[name]
}

func header(kind uint16) dns.RR_Header {
	return dns.RR_Header{Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func addressRecord(a netip.Addr) dns.RR {
	if a.Is4() {
		return &dns.A{Hdr: header(dns.TypeA), A: a.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(dns.TypeAAAA), AAAA: a.AsSlice()}
}

// parents yields the domains above name, nearest first and without the root.
func parents(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for at, end := dns.NextLabel(name, 0); !end && yield(name[at:]); {
			at, end = dns.NextLabel(name, at)
		}
	}
}

// enclosing returns the nearest of domains that name is within, or "".
func enclosing(name string, domains map[string]bool) string {
	if domains[name] {
		return name
	}
	for parent := range parents(name) {
		if domains[parent] {
			return parent
		}
	}
	return ""
}

// find returns the records of name, or else of the nearest wildcard above it.
// It looks no higher than the first domain for which reaches is false.
func (x *index) find(name string, reaches func(domain string) bool) *recordSet {
	if set := x.sets[name]; set != nil {
		return set
	}
	for parent := range parents(name) {
		if !reaches(parent) {
			break
		}
		if set := x.sets["*."+parent]; set != nil {
			return set
		}
	}
	return nil
}

// zones returns the suffixes, and the reverse domains of the subnets.
func (d *Directory) zones() []string {
	zones := slices.Clone(d.Suffixes)
	for _, subnet := range d.Subnets {
		zones = append(zones, reverseZones(subnet)...)
	}
	return zones
}

func reverseName(a netip.Addr) string {
	name, _ := dns.ReverseAddr(a.WithZone("").String()) // fails only for the zero address
	return strings.TrimSuffix(name, ".")
}

// reverseZones returns the domains that hold the reverse names of subnet and no
// others. A label stands for 8 bits of IPv4 and 4 of IPv6, so a prefix that ends
// inside a label takes several.
func reverseZones(subnet netip.Prefix) (zones []string) {
	if !subnet.IsValid() {
		return nil
	}
	step := 4
	if subnet.Addr().Is4() {
		step = 8
	}
	bits := (subnet.Bits() + step - 1) / step * step
	for i := range 1 << (bits - subnet.Bits()) {
		raw := subnet.Masked().Addr().AsSlice()
		if i > 0 {
			raw[(bits-1)/8] |= byte(i) << (-bits & 7)
		}
		first, _ := netip.AddrFromSlice(raw)
		labels := strings.Split(reverseName(first), ".")
		zones = append(zones, strings.Join(labels[(first.BitLen()-bits)/step:], "."))
	}
	return zones
}
