package routes

import (
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/health"
)

// State is what a node makes of an offer.
type State = types.RouteState

// Status lists the live members' offers.
type Status = types.Routing

// Route is a subnet that members offer.
type Route = types.SubnetRoute

// Exit is a member that offers the internet.
type Exit = types.Exit

func (s *Service) logWithdrawal(before, now []health.Warning) {
	for _, w := range now {
		if w.Code == "offer-withdrawn" && !slices.Contains(before, w) {
			s.log.Warn(w.Message)
		}
	}
}

func (s *Service) logChanges(before, now Status) {
	routers := map[netip.Prefix]types.PeerID{}
	for _, route := range before.Subnets {
		routers[route.Subnet] = route.Via
	}
	for _, route := range now.Subnets {
		if route.Via != "" && route.Via != routers[route.Subnet] {
			s.log.Info("routing a subnet", zap.Stringer("subnet", route.Subnet), zap.Stringer("via", route.Via))
		}
	}
	for _, exit := range now.Exits {
		if exit.State != types.RouteAvailable && !slices.Contains(before.Exits, exit) {
			s.log.Info("exit node", zap.Stringer("id", exit.ID), zap.String("state", string(exit.State)), zap.String("why", exit.Why))
		}
	}
}
