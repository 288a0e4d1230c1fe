package types

import (
	"net/netip"
	"time"
)

// Diagnosis is the outcome of trying a port: that it is open, or the first thing in the way.
type Diagnosis struct {
	Verdict Verdict `json:"verdict"`
	// Message says what was found, and Fix what to do about it.
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
	// Rule is an item for the policy's list of rules that would allow the port.
	Rule string `json:"rule,omitempty"`
	// Commands would open the firewall that is in the way, on the host that Fix names.
	Commands []string `json:"commands,omitempty"`
	Notes    []string `json:"notes,omitempty"`

	// The rest is set as far as the attempt got.
	Address   netip.AddrPort `json:"address,omitzero"`
	Pong      *Pong          `json:"pong,omitempty"`      // from the member, or from the router or gateway that leads to the address
	LastHeard time.Time      `json:"last_heard,omitzero"` // of one that is offline or gives no answer
}

// Verdict names what stands between this node and a port.
type Verdict string

// The verdicts, in the order in which they are looked for.
const (
	VerdictNoName        Verdict = "no-such-name"
	VerdictOffline       Verdict = "offline"
	VerdictNoRoute       Verdict = "no-route" // packets for the address, or the answers, do not go into the tunnel
	VerdictNoPath        Verdict = "no-path"  // the tunnel does not get through to the member
	VerdictDenied        Verdict = "denied"   // by the policy, or by a node's own restrictions
	VerdictLocalFirewall Verdict = "local-firewall"
	VerdictDropped       Verdict = "firewall-drops"
	VerdictRejected      Verdict = "firewall-rejects"
	VerdictNotListening  Verdict = "not-listening"
	VerdictLoopback      Verdict = "loopback-only"
	VerdictRefused       Verdict = "refused"   // nothing listens or a firewall rejects, and nobody can say which
	VerdictNoAnswer      Verdict = "no-answer" // and nobody can say why
	VerdictOpen          Verdict = "open"
)

// FirewallChain is a chain of a host's firewall that may refuse new connections on some interface.
type FirewallChain struct {
	Tool     FirewallTool `json:"tool"`
	Family   string       `json:"family"` // "ip", "ip6", or "inet" for both
	Table    string       `json:"table"`
	Name     string       `json:"name"`
	Outbound bool         `json:"outbound,omitempty"`
	Refuses  Strictness   `json:"refuses"`
}

// FirewallTool is the program with which a chain is changed.
type FirewallTool string

// The tools that are told apart.
const (
	Nftables       FirewallTool = "nftables"
	Iptables       FirewallTool = "iptables"
	IptablesLegacy FirewallTool = "iptables-legacy"
	UFW            FirewallTool = "ufw"
	Firewalld      FirewallTool = "firewalld"
)

// Strictness is how much a chain refuses.
type Strictness string

// The degrees of Strictness.
const (
	RefusesSome   Strictness = "some"   // what certain rules name, or it cannot be told
	RefusesOthers Strictness = "others" // all but what certain rules name
	RefusesAll    Strictness = "all"
)
