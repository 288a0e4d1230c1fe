package protocol

import "net/netip"

// The values below are stored as JSON. Those that EdgeVPN 0.35 also knows keep
// its field names and order; fields of our own follow, and are left out when
// empty.

// Machine says who holds an overlay address.
type Machine struct {
	PeerID   string
	Hostname string
	OS       string
	Arch     string
	Address  string // repeats the key
	Version  string
	Subnet   string `json:",omitempty"` // that the address is in
	Withheld bool   `json:",omitempty"` // the address is held but unused: its host's LAN has it too
	// Device marks the address of a WireGuard device. Such an entry is Withheld
	// too, so that the first release does not take the device for its gateway.
	Device DeviceRef `json:",omitempty"`
}

// Node says what a member is called and how to reach it. Every member
// publishes one, under its peer ID.
type Node struct {
	Name  string
	Addrs []string `json:",omitempty"` // underlay multiaddresses
	Relay bool     `json:",omitempty"` // it relays for other members
	VPN   bool     `json:",omitempty"` // it runs a tunnel
	// Format is its AdmissionMessage.Format. The first release states it only in a managed network.
	Format int `json:",omitempty"`
	// Stopped is its last word before a clean stop. It keeps its lease, and the next start takes the word back.
	Stopped bool `json:",omitempty"`
	// Groups are the multicast and broadcast addresses for which it wants packets. Readers take the first MaxGroups.
	Groups []netip.Addr `json:",omitempty"`
}

// MaxGroups is how many Groups a member can have.
const MaxGroups = 64

// Name says which member owns a label below Domain, and all names below that.
type Name struct {
	PeerID    string
	Published bool `json:",omitempty"` // it holds published names, and is not the member's host name
	// Device marks the name of a WireGuard device, which is Published too.
	Device DeviceRef `json:",omitempty"`
}

// Service says who offers a forwarded port.
type Service struct {
	PeerID  string
	Name    string
	Network string `json:",omitempty"` // "udp", or empty for TCP
}

// File says who offers a file, and what its content must be.
type File struct {
	PeerID string
	Name   string
	Size   int64  `json:",omitempty"`
	SHA256 string `json:",omitempty"` // lower-case hex
}

// User marks a member that uses services, files or exits.
type User struct {
	PeerID    string
	Timestamp string
}
