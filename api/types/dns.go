package types

import "net/netip"

// Directory is what the live members are called and what they publish, at one moment and as one node sees it.
type Directory struct {
	// Suffixes are the network's own domains; edgevpn.internal is the first.
	Suffixes []string `json:"suffixes"`
	// Domain is the one among them that is a managed network's alone.
	Domain string `json:"domain,omitempty"`
	// Subnets hold members' addresses and nothing else that this host reaches.
	Subnets []netip.Prefix `json:"subnets"`
	Hosts   []Host         `json:"hosts"` // by name
	Names   []Name         `json:"names"` // by name
}

// Host is a member with a tunnel.
type Host struct {
	// Name is a label that no other member has.
	Name      string       `json:"name"`
	ID        PeerID       `json:"id"`
	Addresses []netip.Addr `json:"addresses"`
	// ShortNames are those that an admin has confirmed for it, which are found without a domain.
	ShortNames []string `json:"short_names,omitempty"`
	// Guest says that members' resolvers do not answer it.
	Guest bool `json:"guest,omitempty"`
}

// Name is a published name or wildcard.
type Name struct {
	Name    string  `json:"name"`
	Owner   PeerID  `json:"owner,omitempty"`
	Records Records `json:"records"`
}

// Records are the data of one name as people write it: zone-file text by the
// name of its type, with a line for each record of that type.
type Records map[string]string

// DNSName is a published name or wildcard.
type DNSName struct {
	// Regex is the name. The field is 0.35's, which took any regular expression.
	Regex   string
	Records Records
	PeerID  PeerID `json:",omitempty"` // the owner; ignored in a request
}
