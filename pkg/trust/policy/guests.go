package policy

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// IsGuest reports whether m is reached by, and reaches, only what a rule names it for.
func (m Member) IsGuest() bool { return slices.Contains(m.Tags, protocol.GuestTag) }

// AmongMembers is what a policy with no rules amounts to in a network that has guests.
func AmongMembers() []Rule {
	return []Rule{{From: Group{Any: true}, To: Group{Any: true}, Networks: everyNetwork(), Traffic: Everything()}}
}

func everyNetwork() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
}

// Connects reports whether the rules let a guest and a member talk, in either direction.
func (p *Policy) Connects(guest, m Member) bool {
	return p.RoutesFor(guest, m) || slices.ContainsFunc(p.Rules, func(r Rule) bool {
		return r.From.Has(guest) && r.Reaches(guest, m) || r.From.Has(m) && r.Reaches(m, guest)
	})
}

// RoutesFor reports whether a grant names m as a router or an exit for an address that a guest may reach.
func (p *Policy) RoutesFor(guest, m Member) bool {
	names := func(g Group) bool { g.Any = false; return g.Has(m) } // or the guest would learn of everybody
	for network, routers := range p.Grants.Routes {
		if names(routers) && p.reachesInto(guest, network) {
			return true
		}
	}
	return p.Grants.Exits != nil && names(*p.Grants.Exits) &&
		slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.Internet && r.From.Has(guest) })
}

func (p *Policy) reachesInto(guest Member, network netip.Prefix) bool {
	return slices.ContainsFunc(p.Rules, func(r Rule) bool { return slices.ContainsFunc(r.Networks, network.Overlaps) && r.From.Has(guest) })
}

// MayUse reports whether a guest is told of the key that a member owns: its addresses
// and names, and the offers that the rules let the guest use.
func (p *Policy) MayUse(guest, owner Member, at LedgerKey) bool {
	allowed := func(kind Kind) bool {
		return len(p.Rules) > 0 && Decide(p.Rules, Request{From: guest, To: owner, Target: Target{Kind: kind, Name: at.Key}}).Allowed
	}
	switch at.Bucket {
	case protocol.MachinesBucket, protocol.NamesBucket:
		return guest.ID == owner.ID || p.Connects(guest, owner)
	case protocol.ServicesBucket:
		return allowed(Service)
	case protocol.FilesBucket:
		return allowed(File)
	case protocol.EgressBucket:
		return allowed(Egress)
	case protocol.RoutesBucket:
		return p.RoutesFor(guest, owner)
	}
	return false
}

// Part is one rule, one grant or the settings, in a form that a guest may see. Groups
// are lists of salted hashes, so the guest can test a member that it knows, and learns of no other.
// Members of every release must make the same parts of a policy.
type Part struct {
	Salt     []byte
	From, To [][]byte `json:",omitempty"`

	Traffic  *Traffic       `json:",omitempty"` // makes it a rule, with the next four
	Self     bool           `json:",omitempty"`
	Networks []netip.Prefix `json:",omitempty"`
	Internet bool           `json:",omitempty"`
	Expires  int64          `json:",omitempty"` // Unix milliseconds

	// A grant gives one of these three to To.
	Key   LedgerKey    `json:",omitzero"`
	Route netip.Prefix `json:",omitzero"`
	Exits bool         `json:",omitempty"`

	// Logins says that members can sign in, and To then has the tags that this can give.
	Logins bool `json:",omitempty"`

	AnyExit  bool          `json:",omitempty"` // the policy has no grant for exits
	Subnet   netip.Prefix  `json:",omitzero"`
	Lease    time.Duration `json:",omitempty"`
	Suffixes []string      `json:",omitempty"`
}

const (
	hashSize = 16
	anyWord  = "any"
)

func keyedHash(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)[:hashSize]
}

// words spells the members of a group. The tags that the file gives are spelled as
// keys, so that what admits a member is enough to test it.
func words(ids []peer.ID, tags, users []string) (all []string) {
	for _, id := range ids {
		all = append(all, "id:"+string(id))
	}
	for _, tag := range tags {
		all = append(all, "tag:"+tag)
	}
	for _, user := range users {
		all = append(all, "user:"+user)
	}
	return all
}

// Parts takes the policy apart. Their salts follow from secret, which no guest may know.
func (p *Policy) Parts(secret []byte) (parts []Part) {
	tagged := map[string][]peer.ID{}
	for id, tags := range p.Tags {
		for _, tag := range tags {
			tagged[tag] = append(tagged[tag], id)
		}
	}
	hashes := func(salt []byte, g Group) (all [][]byte) {
		spelled := words(g.IDs, g.Tags, g.Users)
		for _, tag := range g.Tags {
			spelled = append(spelled, words(tagged[tag], nil, nil)...)
		}
		if g.Any {
			spelled = append(spelled, anyWord)
		}
		for _, word := range spelled {
			all = append(all, keyedHash(salt, word))
		}
		slices.SortFunc(all, bytes.Compare)
		return all
	}
	add := func(part Part, from, to Group) {
		part.Salt = keyedHash(secret, fmt.Sprint(len(parts)))
		part.From, part.To = hashes(part.Salt, from), hashes(part.Salt, to)
		parts = append(parts, part)
	}
	add(Part{AnyExit: p.Grants.Exits == nil, Subnet: p.Settings.Subnet, Lease: p.Settings.Lease, Suffixes: p.Settings.Suffixes}, Group{}, Group{})
	for _, r := range p.Rules {
		var expires int64
		if !r.Expires.IsZero() {
			expires = r.Expires.UnixMilli()
		}
		add(Part{Traffic: &r.Traffic, Self: r.Self, Expires: expires}, r.From, r.To)
		if r.Networks != nil || r.Internet { // apart, since a guest that is only a destination has no business with them
			add(Part{Traffic: &r.Traffic, Networks: r.Networks, Internet: r.Internet, Expires: expires}, r.From, Group{})
		}
	}
	byName := func(a, b LedgerKey) int { return cmp.Or(cmp.Compare(a.Bucket, b.Bucket), cmp.Compare(a.Key, b.Key)) }
	for _, key := range slices.SortedFunc(maps.Keys(p.Grants.Owners), byName) {
		add(Part{Key: key}, Group{}, Group{IDs: []peer.ID{p.Grants.Owners[key]}})
	}
	for _, network := range slices.SortedFunc(maps.Keys(p.Grants.Routes), netip.Prefix.Compare) {
		add(Part{Route: network}, Group{}, p.Grants.Routes[network])
	}
	if p.Grants.Exits != nil {
		add(Part{Exits: true}, Group{}, *p.Grants.Exits)
	}
	if p.Login != nil {
		part := Part{Logins: true, Salt: keyedHash(secret, "logins")}
		for _, provider := range p.Login {
			for _, rule := range provider.Admit {
				for _, word := range words(nil, rule.Tags, nil) {
					part.To = append(part.To, keyedHash(part.Salt, word))
				}
			}
		}
		slices.SortFunc(part.To, bytes.Compare)
		parts = append(parts, part)
	}
	return parts
}

// SignsIn reports whether, by some parts of a policy, a sign-in can give a member those tags.
func SignsIn(parts []Part, tags []string) bool {
	return slices.ContainsFunc(parts, func(part Part) bool {
		return part.Logins && !slices.ContainsFunc(words(nil, tags, nil), func(word string) bool { return !part.lists(part.To, word) })
	})
}

func (part Part) lists(hashes [][]byte, word string) bool {
	_, found := slices.BinarySearchFunc(hashes, keyedHash(part.Salt, word), bytes.Compare)
	return found
}

// group returns those of the members that hashes stand for.
func (part Part) group(hashes [][]byte, members ...Member) (g Group) {
	if len(hashes) == 0 {
		return g
	}
	g.Any = part.lists(hashes, anyWord)
	for _, m := range members {
		if slices.ContainsFunc(words(append([]peer.ID{m.ID}, m.Replaces...), m.Tags, []string{m.User}), func(word string) bool { return part.lists(hashes, word) }) {
			g.IDs = append(g.IDs, m.ID)
		}
	}
	return g
}

// Concerns reports whether a guest needs a part of p. member looks up the keys that the guest knows of.
func (p *Policy) Concerns(part Part, guest Member, member func(peer.ID) (Member, bool)) bool {
	switch {
	case part.Traffic != nil:
		return part.group(part.From, guest).Has(guest) || part.group(part.To, guest).Has(guest) || part.Self && guest.User != ""
	case part.Key != LedgerKey{}:
		owner, known := member(p.Grants.Owners[part.Key])
		return known && p.MayUse(guest, owner, part.Key)
	case part.Route.IsValid():
		return p.reachesInto(guest, part.Route)
	}
	return true
}

// Assemble returns what some parts of a policy say about some members. A part that is missing allows nothing.
func Assemble(parts []Part, members []Member) *Policy {
	p := &Policy{Rules: []Rule{{}}, Grants: Grants{Owners: map[LedgerKey]peer.ID{}, Routes: map[netip.Prefix]Group{}, Exits: new(Group)}}
	for _, part := range parts {
		switch to := part.group(part.To, members...); {
		case part.Traffic != nil:
			r := Rule{From: part.group(part.From, members...), To: to, Self: part.Self, Networks: part.Networks, Internet: part.Internet, Traffic: *part.Traffic}
			if part.Expires != 0 {
				r.Expires = time.UnixMilli(part.Expires)
			}
			p.Rules = append(p.Rules, r)
		case part.Key != LedgerKey{}:
			if to.IDs != nil {
				p.Grants.Owners[part.Key] = to.IDs[0]
			}
		case part.Route.IsValid():
			p.Grants.Routes[part.Route] = to
		case part.Logins:
		case part.Exits:
			p.Grants.Exits = &to
		default:
			if p.Settings = (Settings{Subnet: part.Subnet, Lease: part.Lease, Suffixes: part.Suffixes}); part.AnyExit {
				p.Grants.Exits = nil
			}
		}
	}
	return p
}
