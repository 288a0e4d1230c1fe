package address

import (
	"fmt"
	"net/netip"
	"slices"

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
	// A single address of the host's is in nobody's way until a member has it.
	near := slices.DeleteFunc(s.lans.overlapping(subnet), func(l LAN) bool { return l.Role != "" && !all[l.Prefix.Addr()].live })
	if lan, clash := s.lans.clash(s.claimed); clash {
		warn("subnet-overlap", "%s overlaps this host's %s, and stays off the tunnel; use members' names or IPv6 addresses, or give the members another --subnet%s",
			s.claimed.Addr(), lan, ifMeant(lan))
	} else if len(near) > 0 {
		warn("subnet-overlap", "subnet %s contains this host's %s, where members cannot be reached; use their names or IPv6 addresses, or give the members another --subnet%s",
			subnet, near[0], ifMeant(near[0]))
	}
	if n := all.outside(subnet); n > 0 {
		warn("subnet-mismatch", "this node's subnet %s leaves out %d of the members' addresses; give every member the same subnet with --subnet or --address", subnet, n)
	}
	return warnings
}

// ifMeant returns the advice for a user who has made a member the host's resolver on purpose.
func ifMeant(l LAN) string {
	if l.Role != Resolver {
		return ""
	}
	return fmt.Sprintf("; if the resolver is meant to be that member, give --dns-in-tunnel %s", l.Prefix.Addr())
}
