package policy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Change is access that some members gain or lose. None needs access to itself, though it may be on both sides.
type Change struct {
	From, To []peer.ID
	// Routed, in place of To, is a network behind a router, "internet", or "any other network".
	Routed       string
	Gained, Lost []string // as a test spells them
}

// class is the members that two policies both treat alike, and one of them as each sees it.
type class struct {
	ids  []peer.ID
	seen [2]Member
}

// Diff lists how access differs between two policies, for members as they are apart from the policy.
// later has the same members as after's `login` section leaves them, with no ID for one that it puts out.
func Diff(before, after *Policy, members, later []Member) (changes []Change) {
	policies := [2]*Policy{before, after}
	classes, networks := classify(policies, members, later), routedNetworks(policies)
	add := func(c Change, from, to class, reaches func(version int, r Rule) bool) {
		var allowed [2]Traffic
		for i, p := range policies {
			if from.seen[i].ID == "" || to.seen[i].ID == "" || len(p.Rules) == 0 && (from.seen[i].IsGuest() || to.seen[i].IsGuest()) {
				continue
			}
			allowed[i] = p.allowed(from.seen[i], func(r Rule) bool { return reaches(i, r) })
			if c.Routed != "" {
				allowed[i] = Traffic{Packets: allowed[i].Packets, Ports: allowed[i].Ports}
			}
		}
		if c.From, c.Gained, c.Lost = from.ids, allowed[1].beyond(allowed[0]), allowed[0].beyond(allowed[1]); c.Gained != nil || c.Lost != nil {
			changes = append(changes, c)
		}
	}
	for i, from := range classes {
		for j, to := range classes {
			if i != j || len(to.ids) > 1 {
				add(Change{To: to.ids}, from, to, func(v int, r Rule) bool { return r.Reaches(from.seen[v], to.seen[v]) })
			}
		}
		for _, network := range networks {
			add(Change{Routed: network.String()}, from, from, func(_ int, r Rule) bool {
				return r.Internet && iprange.IsPublic(network.Addr()) || slices.ContainsFunc(r.Networks, func(p netip.Prefix) bool { return iprange.Within(network, p) })
			})
		}
		add(Change{Routed: internet}, from, from, func(_ int, r Rule) bool { return r.Internet })
		add(Change{Routed: "any other network"}, from, from, func(int, Rule) bool { return false })
	}
	return changes
}

// subjects returns members, devices among them, with all the tags that the policy gives. A device that it does not allow has no ID.
func (p *Policy) subjects(members []Member) []Member {
	tagged, all := map[peer.ID]Member{}, make([]Member, len(members))
	for _, m := range members {
		tagged[m.ID] = p.Tagged(m)
	}
	for i, m := range members {
		if gateway, isDevice := protocol.GatewayOf(m.ID); !isDevice {
			all[i] = tagged[m.ID]
		} else if device, allowed := p.Device(m.ID, tagged[gateway]); allowed {
			all[i] = device
		}
	}
	return all
}

func classify(policies [2]*Policy, members, later []Member) (classes []class) {
	index, subjects := map[string]int{}, [2][]Member{policies[0].subjects(members), policies[1].subjects(later)}
	for at, m := range members {
		var seen [2]Member
		var traits []byte
		for i, p := range policies {
			seen[i] = subjects[i][at]
			traits = fmt.Append(traits, seen[i].ID == "", seen[i].IsGuest())
			for _, r := range p.Rules {
				if traits = fmt.Append(traits, r.From.Has(seen[i]), r.To.Has(seen[i])); r.Self {
					traits = append(traits, seen[i].User...)
				}
			}
		}
		if _, known := index[string(traits)]; !known {
			index[string(traits)], classes = len(classes), append(classes, class{seen: seen})
		}
		c := &classes[index[string(traits)]]
		c.ids = append(c.ids, m.ID)
	}
	return classes
}

func routedNetworks(policies [2]*Policy) (networks []netip.Prefix) {
	for _, r := range slices.Concat(policies[0].Rules, policies[1].Rules) {
		networks = append(networks, r.Networks...)
	}
	slices.SortFunc(networks, netip.Prefix.Compare)
	return slices.Compact(networks)
}

// allowed returns all that a member may send to a destination.
func (p *Policy) allowed(from Member, reaches func(Rule) bool) (t Traffic) {
	if len(p.Rules) == 0 {
		return Everything()
	}
	for _, r := range p.Rules {
		if r.From.Has(from) && reaches(r) {
			t = Traffic{t.Packets || r.Packets, append(t.Ports, r.Ports...), append(t.Services, r.Services...), append(t.Files, r.Files...), t.Egress || r.Egress}
		}
	}
	return t
}

// Words lists what t allows, as a test spells it.
func (t Traffic) Words() []string { return t.beyond(Traffic{}) }

// beyond lists what t allows and other does not.
func (t Traffic) beyond(other Traffic) (words []string) {
	switch {
	case other.Packets:
	case t.Packets && other.Ports == nil:
		words = append(words, "all packets")
	case t.Packets:
		words = append(words, "all other packets")
	default:
		for _, ports := range subtract(t.Ports, other.Ports) {
			words = append(words, ports.String())
		}
	}
	for kind, names := range [...][]string{Service: t.Services, File: t.Files, Egress: nil} {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			if target := (Target{Kind: Kind(kind), Name: name}); !other.Covers(target) && (name == "*" || !slices.Contains(names, "*")) {
				words = append(words, target.String())
			}
		}
	}
	if t.Egress && !other.Egress {
		words = append(words, Target{Kind: Egress}.String())
	}
	return words
}

// subtract returns the ports that are in have and not in but, as the fewest ranges.
func subtract(have, but []Ports) (left []Ports) {
	type edge struct {
		protocol Protocol
		port     int
	}
	edges := map[edge]bool{}
	for _, p := range slices.Concat(have, but) {
		edges[edge{p.Protocol, int(p.First)}], edges[edge{p.Protocol, int(p.Last) + 1}] = true, true
	}
	inside := false
	for _, e := range slices.SortedFunc(maps.Keys(edges), func(a, b edge) int { return cmp.Or(cmp.Compare(a.protocol, b.protocol), a.port-b.port) }) {
		at := Target{Protocol: e.protocol, Port: uint16(e.port)}
		now := e.port <= math.MaxUint16 && Traffic{Ports: have}.Covers(at) && !Traffic{Ports: but}.Covers(at)
		if now && !inside {
			left = append(left, Ports{Protocol: e.protocol, First: at.Port})
		} else if inside && !now {
			left[len(left)-1].Last = uint16(e.port - 1)
		}
		inside = now
	}
	return left
}

// UnheldTags lists, sorted, the tags that rules and grants name and that none of the members has.
func (p *Policy) UnheldTags(members []Member) []string {
	groups := slices.Concat(slices.Collect(maps.Values(p.Grants.Routes)), slices.Collect(maps.Values(p.Grants.Zones)),
		slices.Collect(maps.Values(p.Grants.Buckets)), slices.Collect(maps.Values(p.Grants.Publish)))
	if p.Grants.Exits != nil {
		groups = append(groups, *p.Grants.Exits)
	}
	for _, r := range p.Rules {
		groups = append(groups, r.From, r.To)
	}
	unheld := map[string]bool{}
	for _, g := range groups {
		for _, tag := range g.Tags {
			unheld[tag] = true
		}
	}
	for _, m := range p.subjects(members) {
		for _, tag := range m.Tags {
			delete(unheld, tag)
		}
	}
	return slices.Sorted(maps.Keys(unheld))
}
