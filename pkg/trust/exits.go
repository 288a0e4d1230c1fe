package trust

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// IsDefaultExit reports whether this node may send traffic out through a member that its user has not named. In an
// open network any will do. In a managed one an admin must have chosen it: under grants.exits, or else in a rule that
// says `egress: true` and is not for every member.
func (g *Guard) IsDefaultExit(p peer.ID) bool {
	access := g.Access()
	return g.may(p, func(grants policy.Grants, exit policy.Member) bool {
		if grants.Exits != nil {
			return grants.Exits.Has(exit)
		}
		return slices.ContainsFunc(access.Rules, func(r policy.Rule) bool {
			allowsAll := r.Packets && slices.Contains(r.Services, "*") && slices.Contains(r.Files, "*")
			return r.Egress && !allowsAll && !r.To.Any && r.To.Has(exit) && r.From.Has(access.Self)
		})
	})
}
