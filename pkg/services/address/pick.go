package address

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// maxMoves bounds how often one run moves away from a vacated address, whatever neighbours say.
const maxMoves = 256

// pick returns an address in subnet other than the one that is claimed, or false if there is none.
func (s *Service) pick(all members, subnet netip.Prefix) (netip.Addr, bool) {
	onLAN := s.onLANWithin(subnet)
	return all.pick(subnet, s.node.ID(), func(a netip.Addr) bool { return onLAN(a) || s.reserved(a) || a == s.claimed.Addr() }, s.wasVacated)
}

// PickFor returns a free address in the node's subnet, for one of its WireGuard devices. Claiming it is the caller's business.
func (s *Service) PickFor(device peer.ID, avoid func(netip.Addr) bool) (netip.Addr, error) {
	own := s.Address()
	if CheckSubnet(own) != nil {
		return netip.Addr{}, errors.New("this node has no address in an IPv4 subnet to share: if that lasts, `edgevpn status` says why")
	}
	a, ok := s.readMembersWith(new(blockchain.Decoder[protocol.Machine])).pick(own.Masked(), device,
		func(a netip.Addr) bool { return a == own.Addr() || s.OnLAN(a) || s.reserved(a) || avoid(a) },
		func(a netip.Addr) bool { return s.ledger.Vacated(machines, a.String()) })
	if !ok {
		return a, fmt.Errorf("subnet %s is full: remove a device, or give the members a larger subnet", own.Masked())
	}
	return a, nil
}

// onLANWithin returns the test of whether the host's networks rule out an address of subnet.
func (s *Service) onLANWithin(subnet netip.Prefix) func(netip.Addr) bool {
	// Inside a LAN every address is withheld, and one is as good as another.
	var near LANs
	if !s.lans.cover(subnet) {
		near = s.lans.overlapping(subnet)
	}
	return func(a netip.Addr) bool { _, on := near.holding(a); return on }
}

func (s *Service) wasVacated(a netip.Addr) bool {
	return s.vacated[a] || s.ledger.Vacated(machines, a.String())
}

// replacement returns where to move if the address just picked turns out to have
// been a recent member's, and a better one is free. Otherwise it returns the zero Prefix.
func (s *Service) replacement(all members) netip.Prefix {
	if s.claim == nil || s.onTrial != s.claimed.Addr() {
		return netip.Prefix{}
	}
	if s.claim.Vacated() && len(s.vacated) < maxMoves {
		s.vacated[s.onTrial] = true
		if a, ok := s.pick(all, s.claimed.Masked()); ok && all[a].owner == "" && !s.wasVacated(a) {
			s.onTrial = a
			return netip.PrefixFrom(a, s.claimed.Bits())
		}
	}
	if s.claim.State() == blockchain.ClaimEstablished {
		s.onTrial = netip.Addr{}
	}
	return netip.Prefix{}
}
