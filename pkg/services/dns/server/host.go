package server

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Host knows the host's interfaces as of a moment ago, so that a flood
// of questions does not become a flood of system calls.
type Host struct {
	mu         sync.Mutex
	readAt     time.Time
	interfaces platform.Interfaces
}

func (h *Host) read() platform.Interfaces {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.readAt) > time.Second {
		h.readAt = time.Now()
		if all, err := platform.ReadInterfaces(); err == nil { // otherwise the last ones stand
			h.interfaces = all
		}
	}
	return h.interfaces
}

// Has reports whether an address is the host's own.
func (h *Host) Has(a netip.Addr) bool { return h.read().Has(a.Unmap().WithZone("")) }

// tellsOfAnotherNetwork reports whether an answer would tell a member of one of the host's networks about a member
// of another. The host's resolvers know the names of both, under any domain. What a handler answers for itself is its own network's.
func (h *Host) tellsOfAnotherNetwork(client netip.Addr, q dns.Question, answer *dns.Msg) bool {
	if answer.Authoritative || client.IsLoopback() {
		return false
	}
	all := h.read()
	var own, others []netip.Prefix
	for _, tunnel := range all.Tunnels() {
		if subnets := (platform.Interfaces{tunnel}).Prefixes(); holds(subnets, client) {
			own = append(own, subnets...)
		} else {
			others = append(others, subnets...)
		}
	}
	if len(own) == 0 || len(others) == 0 || all.Has(client) {
		return false
	}
	foreign := func(a netip.Addr) bool { return holds(others, a) && !holds(own, a) }
	return foreign(reversed(q.Name)) || slices.ContainsFunc(slices.Concat(answer.Answer, answer.Extra), func(rr dns.RR) bool {
		alias, isAlias := rr.(*dns.CNAME) // as a published name is, unless it was given records
		return foreign(addressIn(rr)) || isAlias && dns.IsSubDomain(protocol.Domain+".", alias.Target)
	})
}

func holds(subnets []netip.Prefix, a netip.Addr) bool {
	return slices.ContainsFunc(subnets, func(p netip.Prefix) bool { return p.Contains(a) })
}

// addressIn returns the address that a record gives, or the zero one.
func addressIn(rr dns.RR) (a netip.Addr) {
	switch rr := rr.(type) {
	case *dns.A:
		a, _ = netip.AddrFromSlice(rr.A)
	case *dns.AAAA:
		a, _ = netip.AddrFromSlice(rr.AAAA)
	}
	return a.Unmap()
}

// reversed returns the address that has this reverse name, or the zero one.
func reversed(name string) (a netip.Addr) {
	labels := dns.SplitDomainName(strings.ToLower(name))
	slices.Reverse(labels)
	switch {
	case len(labels) < 3 || labels[0] != "arpa":
	case labels[1] == "in-addr":
		a, _ = netip.ParseAddr(strings.Join(labels[2:], "."))
	case labels[1] == "ip6":
		var groups []string
		for digits := range slices.Chunk(labels[2:], 4) {
			groups = append(groups, strings.Join(digits, ""))
		}
		a, _ = netip.ParseAddr(strings.Join(groups, ":"))
	}
	return a
}
