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
	Warnings      []health.Warning `json:"warnings"`
}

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
