package types

import (
	"net/netip"
	"time"

	"github.com/mudler/edgevpn/pkg/health"
)

// Status is all that `edgevpn status` shows.
type Status struct {
	Self      Self              `json:"self"`
	Time      time.Time         `json:"time"` // by the node's clock, as are the peers' times
	Traffic   Traffic           `json:"traffic"`
	Ownership string            `json:"ownership"`
	Ledger    LedgerStatus      `json:"ledger"`
	Peers     []Peer            `json:"peers"`
	Routes    Routing           `json:"routes,omitzero"`
	Multicast []Group           `json:"multicast,omitempty"` // only with --multicast
	Rollout   *Rollout          `json:"rollout,omitempty"`
	Warnings  []health.Warning  `json:"warnings"`
	Counters  map[string]uint64 `json:"counters"`
}

// Self is the node that answers.
type Self struct {
	ID        PeerID       `json:"id"`
	Name      string       `json:"name"`
	DNSName   string       `json:"dns_name,omitempty"` // distinct among the live members
	Addresses []netip.Addr `json:"addresses"`
	Listen    []string     `json:"listen"`
	Interface string       `json:"interface,omitempty"`
	Network   string       `json:"network"`
	Version   string       `json:"version"`
}

// Group is a multicast or broadcast address, and the members that get its packets. The node itself may be one.
type Group struct {
	Address netip.Addr `json:"address"`
	Members []PeerID   `json:"members"`
}

// Traffic is all that has passed the tunnel since the node started, whoever is still a member.
type Traffic struct {
	RxBytes uint64 `json:"rx_bytes"`
	TxBytes uint64 `json:"tx_bytes"`
}

// LedgerStatus sums the ledger up. Settled nodes show the same root.
type LedgerStatus struct {
	Root    string `json:"root"`
	Entries int    `json:"entries"`
	// Observed counts, by author, the writes that were accepted under observe
	// and that enforce would have refused.
	Observed map[string]uint64 `json:"observed,omitempty"`
}

// Peer is another member, and how packets reach it.
type Peer struct {
	ID        PeerID       `json:"id"`
	Name      string       `json:"name"`
	DNSName   string       `json:"dns_name,omitempty"` // distinct among the live members
	Addresses []netip.Addr `json:"addresses"`
	Live      bool         `json:"live"` // its lease runs, as it does for a while after a stop
	State     MemberState  `json:"state"`
	LastHeard time.Time    `json:"last_heard,omitzero"` // zero if not since the node started
	Connected bool         `json:"connected"`           // whether there is a libp2p connection
	Route
	Handshake Handshake `json:"handshake,omitempty"` // empty without a session
	RxBytes   uint64    `json:"rx_bytes"`
	TxBytes   uint64    `json:"tx_bytes"`
}

// Handshake is the kind of exchange that a session's keys come from.
type Handshake string

// The kinds of handshake.
const (
	HandshakeHybrid    Handshake = "hybrid"    // X25519 and ML-KEM-768
	HandshakeClassical Handshake = "classical" // with a peer that has no ML-KEM
)

// MemberState says whether a member runs, as far as a node can tell.
type MemberState string

// The states of a member.
const (
	MemberLive    MemberState = "live"
	MemberSilent  MemberState = "silent"  // it has not been heard for half of its lease
	MemberStopped MemberState = "stopped" // it has said so
	MemberOffline MemberState = "offline" // its lease is over
)

// Route is the way that packets take to a peer.
type Route struct {
	Path      string         `json:"path"`                // direct, relay, stream, idle, or PathGateway
	Endpoint  netip.AddrPort `json:"endpoint,omitzero"`   // where datagrams are sent
	Via       PeerID         `json:"via,omitempty"`       // the relay, or a device's gateway
	LatencyMS float64        `json:"latency_ms,omitzero"` // there and back
	// Loss is the share of the recent probes that got no reply, from 0 to 1, if the path counts as lossy.
	Loss float64 `json:"loss,omitzero"`
}

// Pong is a peer's answer to a ping inside the tunnel.
type Pong struct {
	ID   PeerID `json:"id"`
	Name string `json:"name"`
	Route
	ViaName string `json:"via_name,omitempty"`
	Why     string `json:"why,omitempty"` // the path was chosen
	// Note says that the access rules refuse the system's ping, and Rule is one that would allow it.
	Note string `json:"note,omitempty"`
	Rule string `json:"rule,omitempty"`
}

// Rollout says how far an upgrade has come.
type Rollout struct {
	// SafeToEnforce is whether enforce would keep all that the live peers own.
	SafeToEnforce bool         `json:"safe_to_enforce"`
	InTheWay      []Blocker    `json:"in_the_way"`
	Peers         []LegacyPeer `json:"legacy_peers"`
}

// Blocker is a peer that enforce would cut off, in whole or in part.
type Blocker struct {
	ID     PeerID `json:"id"`
	Name   string `json:"name"`
	Reason string `json:"reason"` // and what to do about it
}

// LegacyPeer is a live peer that runs EdgeVPN 0.35.
type LegacyPeer struct {
	ID        PeerID `json:"id"`
	Name      string `json:"name"` // its host's, if it has an address
	Connected bool   `json:"connected"`
}
