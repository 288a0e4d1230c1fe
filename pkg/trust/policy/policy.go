// Package policy reads a managed network's policy file, and answers questions
// about it by plain evaluation, one rule after another. docs/reference/managed.md
// describes the file.
package policy

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

// Policy is a parsed policy file. The zero value is that of a network whose
// admins have applied none. Nothing changes a Policy once it is parsed.
type Policy struct {
	Tags     map[peer.ID][]string // beside those that members got when they joined
	Rules    []Rule
	Grants   Grants
	Settings Settings
	Login    []sso.Provider
	Tests    []Test
	// Names holds the key behind each member's name that the file uses. Members
	// choose their names, so only these keys count once the file is applied.
	Names map[string]peer.ID
	// Needs is the protocol.Format that can read the file.
	Needs int

	declared map[string]bool     // the tags that the file lists
	groups   map[string][]string // and the words of its groups
}

// Member is a node as the rules see it.
type Member struct {
	ID   peer.ID
	Tags []string
	User string // the person that it belongs to, if any
	// Replaces lists its predecessors. What the file says of them holds for it.
	Replaces []peer.ID
}

// Group is a set of members.
type Group struct {
	Any   bool // but no guest, unless with Guests
	Tags  []string
	IDs   []peer.ID
	Users []string

	Guests bool
}

// Has reports whether m is in the group.
func (g Group) Has(m Member) bool {
	return g.Any && (g.Guests || !m.IsGuest()) || slices.ContainsFunc(g.IDs, m.is) || slices.Contains(g.Users, m.User) ||
		slices.ContainsFunc(g.Tags, func(tag string) bool { return slices.Contains(m.Tags, tag) })
}

// Words lists what the group names apart from single members, as a policy spells it.
func (g Group) Words() (words []string) {
	if g.Any {
		words = append(words, "any")
	}
	for _, tag := range g.Tags {
		words = append(words, "tag:"+tag)
	}
	for _, user := range g.Users {
		words = append(words, UserPrefix+user)
	}
	return words
}

// Rule allows one kind of traffic. No rule denies.
type Rule struct {
	Line     int
	From, To Group
	Self     bool      // the devices of the sender's own person are destinations too: see Reaches
	Expires  time.Time // zero if it does not: see Policy.At
	// Networks and Internet are destinations behind a router or an exit node.
	// They never stand for a member itself.
	Networks []netip.Prefix
	Internet bool
	Traffic
}

// Routes reports whether the rule is for packets to a, which is no member's address.
func (r Rule) Routes(a netip.Addr) bool {
	return r.Internet && iprange.IsPublic(a) || slices.ContainsFunc(r.Networks, func(p netip.Prefix) bool { return p.Contains(a) })
}

// Settings are what a policy sets on every member.
type Settings struct {
	Subnet    netip.Prefix
	Lease     time.Duration
	Suffixes  []string
	Upstreams []netip.AddrPort
}

// LedgerKey is one key of one of the ledger's buckets.
type LedgerKey struct{ Bucket, Key string }

// Grants say who may own what.
type Grants struct {
	Owners map[LedgerKey]peer.ID
	Routes map[netip.Prefix]Group
	Exits  *Group // nil leaves it to every member
	Zones  map[string]Group

	Buckets map[string]Group // by a name, or by its beginning and "*"
	Publish map[string]Group // by domain, or "*"; nil leaves it to every member

	Gateways []Gateways
}

// MayRoute reports whether m may offer a route to network.
func (g Grants) MayRoute(m Member, network netip.Prefix) bool {
	for granted, routers := range g.Routes {
		if iprange.Within(network, granted) && routers.Has(m) {
			return true
		}
	}
	return false
}

// MayExit reports whether m may offer an exit.
func (g Grants) MayExit(m Member) bool { return g.Exits == nil || g.Exits.Has(m) }

// MayOwnZone reports whether m may own a DNS zone. The closest grant at or
// above the zone decides.
func (g Grants) MayOwnZone(m Member, zone string) bool {
	for zone = canonicalDomain(zone); zone != ""; _, zone, _ = strings.Cut(zone, ".") {
		if owners, granted := g.Zones[zone]; granted {
			return owners.Has(m)
		}
	}
	return false
}

func canonicalDomain(s string) string { return strings.ToLower(strings.Trim(s, ".")) }

// Tagged returns m with the tags that the policy adds to it, sorted.
func (p *Policy) Tagged(m Member) Member {
	m.Tags = slices.Concat(m.Tags, p.Tags[m.ID])
	for _, id := range m.Replaces {
		m.Tags = append(m.Tags, p.Tags[id]...)
	}
	slices.Sort(m.Tags)
	m.Tags = slices.Compact(m.Tags)
	return m
}

// Request is one member's attempt to reach another, or an address behind it.
type Request struct {
	From, To Member
	Routed   netip.Addr // if valid, the destination in place of To
	Internet bool       // the destination is any public address, in place of To
	Target
}

// Decision is the answer to a Request.
type Decision struct {
	Allowed bool `json:"allowed"`
	// Rule counts from 1. It is 0 if no rule allows the request, or there are none.
	Rule int `json:"rule,omitempty"`
	Line int `json:"line,omitempty"`
}

// Decide returns the first rule that allows q. With no rules, all is allowed.
func Decide(rules []Rule, q Request) Decision {
	for i, r := range rules {
		reaches := r.Reaches(q.From, q.To)
		if q.Routed.IsValid() {
			reaches = r.Routes(q.Routed)
		} else if q.Internet {
			reaches = r.Internet || slices.ContainsFunc(r.Networks, func(p netip.Prefix) bool { return p.Bits() == 0 })
		}
		if reaches && r.From.Has(q.From) && r.Covers(q.Target) {
			return Decision{Allowed: true, Rule: i + 1, Line: r.Line}
		}
	}
	return Decision{Allowed: len(rules) == 0}
}
