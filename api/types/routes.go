package types

import "net/netip"

// Routing lists the live members' offers.
type Routing struct {
	Subnets []SubnetRoute `json:"subnets,omitempty"`
	Exits   []Exit        `json:"exits,omitempty"`
	// ExitNode is the exit that the settings name, whether or not it is there.
	ExitNode string `json:"exit_node,omitempty"`
}

// SubnetRoute is a subnet that members offer.
type SubnetRoute struct {
	Subnet  netip.Prefix `json:"subnet"`
	Routers []PeerID     `json:"routers"`
	Via     PeerID       `json:"via,omitempty"` // the router that packets go to
	State   RouteState   `json:"state"`
}

// Exit is a member that offers the internet.
type Exit struct {
	ID    PeerID     `json:"id"`
	State RouteState `json:"state"`
}

// RouteState is what a node makes of an offer.
type RouteState string

// The states of a subnet or an exit.
const (
	RouteOffered     RouteState = "offered"     // by this node
	RouteAvailable   RouteState = "available"   // and not asked for
	RouteLocal       RouteState = "local"       // the host reaches the subnet by itself
	RouteInUse       RouteState = "in-use"      // packets go there
	RouteUnreachable RouteState = "unreachable" // packets go there, and probes get no answer
)
