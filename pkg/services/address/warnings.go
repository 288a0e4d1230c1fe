package address

import (
	"fmt"
	"net/netip"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
)

const codeFull = "subnet-full"

// diagnose returns the warnings for the present state. full is the subnet in
// which no address was free, if any.
func (s *Service) diagnose(all members, full netip.Prefix) (warnings []health.Warning) {
	warn := func(code, format string, args ...any) {
		warnings = append(warnings, health.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	if full.IsValid() {
		fix := "give the members a larger --subnet"
		if s.node.Network().Managed() {
			fix = "have an admin revoke the members that are gone for good, or widen settings.subnet"
		}
		warn(codeFull, "subnet %s is full, so this node has only IPv6 until an address falls free; %s", full, fix)
	}
	if s.claim == nil {
		return warnings
	}
	if s.claim.State() == blockchain.ClaimReleased {
		warn("address-released", "%s was released; restart the node to claim it again, or with another --address", s.claimed.Addr())
		return warnings
	}
	subnet := s.claimed.Masked()
	if lan, clash := s.lans.clash(s.claimed); clash {
		warn("subnet-overlap", "%s lies in this host's network %s on %s and stays off the tunnel; use members' names or IPv6 addresses, or give the members another --subnet",
			s.claimed.Addr(), lan.Prefix, lan.Interface)
	} else if near := s.lans.overlapping(subnet); len(near) > 0 {
		warn("subnet-overlap", "subnet %s contains this host's network %s on %s, where members cannot be reached; use their names or IPv6 addresses, or give the members another --subnet",
			subnet, near[0].Prefix, near[0].Interface)
	}
	if n := all.outside(subnet); n > 0 {
		warn("subnet-mismatch", "this node's subnet %s leaves out %d of the members' addresses; give every member the same subnet with --subnet or --address", subnet, n)
	}
	return warnings
}
