package address

import (
	"net/netip"

	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// granted returns the lowest address of subnet that the policy grants to this node, if there is one.
func (s *Service) granted(subnet netip.Prefix) (lowest netip.Addr) {
	for key, owner := range s.node.Trust().Policy().Grants.Owners {
		if key.Bucket != machines || owner != s.node.ID() {
			continue
		}
		if a, _ := netip.ParseAddr(key.Key); isHost(subnet, a) && (!lowest.IsValid() || a.Less(lowest)) {
			lowest = a
		}
	}
	return lowest
}

// reserved reports whether the policy grants an address to some member, or the admins keep this node from it.
func (s *Service) reserved(a netip.Addr) bool {
	_, granted := s.node.Trust().Policy().Grants.Owners[policy.LedgerKey{Bucket: machines, Key: a.String()}]
	return granted || s.node.Trust().CheckWrite(machines, a.String()) != nil
}
