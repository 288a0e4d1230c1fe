package types

import (
	"net/netip"

	"github.com/mudler/edgevpn/pkg/health"
)

// Netcheck is what a node has just found out about its connectivity.
type Netcheck struct {
	UDP  UDP `json:"udp"`
	Port int `json:"port"`
	NAT  NAT `json:"nat"`
	// Public is where peers see the UDP port. Behind a symmetric NAT only the addresses hold.
	Public []netip.AddrPort `json:"public"`
	// Mapping is "NAT-PMP", "PCP" or "UPnP" if the router forwards Mapped to us.
	Mapping string         `json:"mapping,omitempty"`
	Mapped  netip.AddrPort `json:"mapped,omitzero"`
	// Reachable is whether nodes elsewhere can likely dial this one.
	Reachable bool    `json:"reachable"`
	Relays    []Relay `json:"relays"` // the nearest first
	// ClockOffsetMS is how far the clock is ahead of the members'; nil if none is connected.
	ClockOffsetMS *int64           `json:"clock_offset_ms"`
	Checks        []Check          `json:"checks"`
	Warnings      []health.Warning `json:"warnings"`
}

// Check is one finding about the host, or about the members.
type Check struct {
	Topic    Topic    `json:"topic"`
	Result   Result   `json:"result"`
	Message  string   `json:"message"`
	Commands []string `json:"commands,omitempty"` // that would cure it
}

// Topic is what a Check is about.
type Topic string

// The topics, in the order in which they are listed.
const (
	TopicFirewall Topic = "firewall"
	TopicDNS      Topic = "dns"
	TopicNetworks Topic = "networks"
	TopicVersions Topic = "versions"
)

// Result weighs a Check.
type Result string

// The results of a Check.
const (
	ResultOK      Result = "ok"
	ResultNote    Result = "note" // it may be meant, or may be in the way
	ResultProblem Result = "problem"
	ResultUnknown Result = "unknown"
)

// Relay is a peer through which the node can be called.
type Relay struct {
	ID        PeerID  `json:"id"`
	Name      string  `json:"name,omitempty"`
	Member    bool    `json:"member"`
	LatencyMS float64 `json:"latency_ms,omitempty"`
}

// UDP is whether datagrams get to other nodes and back.
type UDP string

// The outcomes of the test for UDP.
const (
	UDPWorks   UDP = "works"
	UDPBlocked UDP = "blocked" // peers answer, but only by TCP
	UDPUnknown UDP = "unknown" // no peer answers at all
)

// NAT is how the translation in front of a node treats its UDP port.
type NAT string

// The kinds of NAT.
const (
	NATUnknown   NAT = "unknown"   // too few observers to tell
	NATNone      NAT = "none"      // peers see the host's own address
	NATOrdinary  NAT = "ordinary"  // all peers see one port, so holes can be punched
	NATSymmetric NAT = "symmetric" // each peer sees another port
)
