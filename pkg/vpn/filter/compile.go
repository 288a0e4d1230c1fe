package filter

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// span is a range of points, each a protocol above a 16-bit port.
type span struct{ first, last uint32 }

func point(protocol policy.Protocol, port uint16) uint32 { return uint32(protocol)<<16 | uint32(port) }

// spans are sorted and disjoint, once merged.
type spans []span

func everything() span { return span{0, 1<<24 - 1} }

func spansOf(t policy.Traffic) (s spans) {
	if t.Packets {
		return spans{everything()}
	}
	for _, p := range t.Ports {
		s = append(s, span{point(p.Protocol, p.First), point(p.Protocol, p.Last)})
	}
	return s
}

func (s spans) merged() (merged spans) {
	slices.SortFunc(s, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	for _, next := range s {
		if end := len(merged) - 1; end >= 0 && next.first <= merged[end].last+1 {
			merged[end].last = max(merged[end].last, next.last)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}

func (s spans) has(p uint32) bool {
	low, high := 0, len(s)
	for low < high {
		if middle := (low + high) / 2; s[middle].last < p {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low < len(s) && s[low].first <= p
}

func (s spans) complete() bool { return len(s) == 1 && s[0] == everything() }

// permit is all that one set of rules lets one member send to or through another.
type permit struct {
	open     bool // there are no rules
	member   spans
	internet spans
	networks map[netip.Prefix]spans
	lengths  []int // of the prefixes in networks
}

func compile(rules []policy.Rule, from, to policy.Member) permit {
	p := permit{open: len(rules) == 0, networks: map[netip.Prefix]spans{}}
	for _, r := range rules {
		if !r.From.Has(from) {
			continue
		}
		allowed := spansOf(r.Traffic)
		if r.Reaches(from, to) {
			p.member = append(p.member, allowed...)
		}
		if r.Internet {
			p.internet = append(p.internet, allowed...)
		}
		for _, network := range r.Networks {
			p.networks[network] = append(p.networks[network], allowed...)
		}
	}
	p.member, p.internet = p.member.merged(), p.internet.merged()
	for network, allowed := range p.networks {
		p.networks[network] = allowed.merged()
		if !slices.Contains(p.lengths, network.Bits()) {
			p.lengths = append(p.lengths, network.Bits())
		}
	}
	return p
}

// allows reports whether a packet may go to the member itself, or, if routed
// is valid, through it to that address.
func (p *permit) allows(routed netip.Addr, target uint32) bool {
	if p.open || !routed.IsValid() {
		return p.open || p.member.has(target)
	}
	for _, length := range p.lengths {
		if network, err := routed.Prefix(length); err == nil && p.networks[network].has(target) {
			return true
		}
	}
	return p.internet.has(target) && iprange.IsPublic(routed)
}

func (p *permit) allowsAllToMember() bool { return p.open || p.member.complete() }
