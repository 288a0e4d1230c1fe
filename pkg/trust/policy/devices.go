package policy

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// Gateways lets some members be gateways for WireGuard devices.
type Gateways struct {
	Members Group
	Tags    []string // that their devices get
}

// gateways reads `WHO: TAGS`, or a list of members whose devices get no tags.
func (p *parser) gateways(n *yaml.Node) {
	if n == nil {
		return
	}
	p.policy.Needs = protocol.FormatTeams
	grants := &p.policy.Grants.Gateways
	if n, _ := p.enter(n); n.Kind != yaml.MappingNode {
		*grants = append(*grants, Gateways{Members: p.group(n)})
		return
	}
	p.pairs(n, func(who string, at, value *yaml.Node) {
		var g Gateways
		p.check(at, p.add(&g.Members, who))
		p.words(value, func(word string) error {
			tag, err := ParseTag(word)
			g.Tags = append(g.Tags, tag)
			return err
		})
		*grants = append(*grants, g)
	})
}

// MayBeGateway reports whether m may have devices.
func (g Grants) MayBeGateway(m Member) bool {
	return slices.ContainsFunc(g.Gateways, func(granted Gateways) bool { return granted.Members.Has(m) })
}

// Device returns a device as the rules see it, and whether its gateway may have
// any. It gets nothing that is the gateway's own.
func (p *Policy) Device(id peer.ID, gateway Member) (Member, bool) {
	device := Member{ID: id}
	for _, granted := range p.Grants.Gateways {
		if granted.Members.Has(gateway) {
			device.Tags = append(device.Tags, granted.Tags...)
		}
	}
	return p.Tagged(device), p.Grants.MayBeGateway(gateway)
}

// For returns the access with which a gateway decides on the traffic for one of its devices.
func (a *Access) For(device peer.ID) *Access {
	self, isMember := a.Member(device)
	if !isMember {
		return &Access{Members: map[peer.ID]Member{}}
	}
	theirs := *a
	theirs.Self, theirs.Local = self, nil
	return &theirs
}
