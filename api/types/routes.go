package types

import "net/netip"

// Routing lists the live members' offers.
type Routing struct {
	Subnets []SubnetRoute `json:"subnets,omitempty"`
	Exits   []Exit        `json:"exits,omitempty"`
	// ExitNode is what the settings give for the exit, whether or not that is there: members, tags or auto.
	ExitNode string `json:"exit_node,omitempty"`
}

// SubnetRoute is a subnet that members offer.
type SubnetRoute struct {
	Subnet  netip.Prefix `json:"subnet"`
	Routers []PeerID     `json:"routers"`
	Via     PeerID       `json:"via,omitempty"` // the router that packets go to
	State   RouteState   `json:"state"`
	// Real is the subnet at the router, if that offers it under another prefix.
	Real   netip.Prefix `json:"real,omitzero"`
	Advice RouteAdvice  `json:"advice,omitzero"`
}

// RouteAdvice says what a subnet may need in order to be usable.
type RouteAdvice struct {
	Message string `json:"message"`
	// Command is to be run on Router, or else where Message says.
	Command string `json:"command,omitempty"`
	Router  PeerID `json:"router,omitempty"`
}

// Exit is a member that offers the internet.
type Exit struct {
	ID    PeerID     `json:"id"`
	State RouteState `json:"state"`
	// Why says in words why it is in use or not, where the settings leave a choice.
	Why string `json:"why,omitempty"`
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
