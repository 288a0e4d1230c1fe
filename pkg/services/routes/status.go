package routes

import (
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
)

// State is what a node makes of an offer.
type State string

// The states of a subnet or an exit.
const (
	Offered     State = "offered"     // by this node
	Available   State = "available"   // and not asked for
	Local       State = "local"       // the host reaches the subnet by itself
	InUse       State = "in-use"      // packets go there
	Unreachable State = "unreachable" // packets go there, and probes get no answer
)

// Status lists the live members' offers.
type Status struct {
	Subnets []Route `json:"subnets,omitempty"`
	Exits   []Exit  `json:"exits,omitempty"`
	// ExitNode is the exit that the settings name, whether or not it is there.
	ExitNode string `json:"exit_node,omitempty"`
}

// Route is a subnet that members offer.
type Route struct {
	Subnet  netip.Prefix `json:"subnet"`
	Routers []peer.ID    `json:"routers"`
	Via     peer.ID      `json:"via,omitempty"` // the router that packets go to
	State   State        `json:"state"`
}

// Exit is a member that offers the internet.
type Exit struct {
	ID    peer.ID `json:"id"`
	State State   `json:"state"`
}

func (s *Service) logChanges(before, now Status) {
	routers := map[netip.Prefix]peer.ID{}
	for _, route := range before.Subnets {
		routers[route.Subnet] = route.Via
	}
	for _, route := range now.Subnets {
		if route.Via != "" && route.Via != routers[route.Subnet] {
			s.log.Info("routing a subnet", zap.Stringer("subnet", route.Subnet), zap.Stringer("via", route.Via))
		}
	}
	for _, exit := range now.Exits {
		if exit.State != Available && !slices.Contains(before.Exits, exit) {
			s.log.Info("exit node", zap.Stringer("id", exit.ID), zap.String("state", string(exit.State)))
		}
	}
}
