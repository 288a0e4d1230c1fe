package protocol

import (
	"net/netip"

	"github.com/mudler/edgevpn/api/types"
)

// PortProtocol lets a member ask what becomes of its own attempt to reach a port on, or behind, another.
//
//	caller                       member
//	PortQuery    ------->
//	             <-------        PortAccess   the end, unless it is PortAllowed
//	tries the port
//	closes its side
//	             <-------        PortReport
const PortProtocol = "/edgevpn/port/1"

// MaxPortFrame bounds each frame of PortProtocol, in bytes.
const MaxPortFrame = 8192

// PortQuery names an attempt.
type PortQuery struct {
	UDP    bool       `json:",omitempty"` // or else TCP
	Client netip.Addr // one of the caller's overlay addresses
	Server netip.AddrPort
}

// PortAccess says whether a member's daemon lets an attempt through.
type PortAccess string

// The values of PortAccess.
const (
	PortAllowed    PortAccess = "allowed"
	PortBusy       PortAccess = "busy"       // it follows too many attempts already
	PortStranger   PortAccess = "stranger"   // it does not know Client as the caller's address
	PortDenied     PortAccess = "denied"     // by its copy of the policy
	PortRestricted PortAccess = "restricted" // by its own restrictions
	PortNotServed  PortAccess = "not-served" // Server is not its own, and it does not forward there
	PortDeviceAway PortAccess = "away"       // Server is a device of its own that has no session
)

// PortReply is how a host has answered an attempt. It is empty if it has not.
type PortReply string

// The values of PortReply.
const (
	ReplyAccepted PortReply = "accepted"
	ReplyReset    PortReply = "reset"
	// The rest are ICMP errors.
	ReplyClosed      PortReply = "port unreachable"
	ReplyProhibited  PortReply = "prohibited"
	ReplyUnreachable PortReply = "host unreachable"
)

// PortReport is what a member has seen of an attempt.
type PortReport struct {
	// Delivered says that the host has had the attempt, and time to reply.
	Delivered bool      `json:",omitempty"`
	Reply     PortReply `json:",omitempty"`

	// The rest is only for a port of the member itself.
	Userspace bool `json:",omitempty"`
	// NoWayBack says that the host's routes for Client lead past the tunnel.
	NoWayBack bool      `json:",omitempty"`
	Listening Listening `json:",omitempty"`
	// Chains may have refused the attempt on Interface. A guest is told neither.
	Interface string                `json:",omitempty"`
	Chains    []types.FirewallChain `json:",omitempty"`
}

// Listening says whether a program waits on a port. It is empty if the member cannot tell, or does not.
type Listening string

// The values of Listening.
const (
	ListensHere        Listening = "here"
	ListensBacklogged  Listening = "backlogged" // and its queue of connections is full
	ListensOtherFamily Listening = "other-family"
	ListensElsewhere   Listening = "elsewhere" // on another of the host's addresses or interfaces
	ListensLoopback    Listening = "loopback"
	ListensNowhere     Listening = "nowhere"
)
