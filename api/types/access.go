package types

import "time"

// Access says who may reach what, as one node enforces it.
type Access struct {
	Members []NamedMember `json:"members"` // all that the rules can be about
	// Unrestricted says that the network has no rules, so that every member reaches every other.
	Unrestricted bool         `json:"unrestricted"`
	Rules        []AccessRule `json:"rules"`
	// RestrictedLocally says that what is sent to this node must pass one of Local too.
	RestrictedLocally bool         `json:"restricted_locally"`
	Local             []AccessRule `json:"local"`
}

// NamedMember is a member or a device, with the name that it goes by.
type NamedMember struct {
	ID   PeerID `json:"id"`
	Name string `json:"name"`
}

// AccessRule is a rule, with the members that it is for.
type AccessRule struct {
	Line    int        `json:"line,omitempty"` // in the policy
	From    AccessSide `json:"from"`
	To      AccessSide `json:"to"`
	What    []string   `json:"what"` // as a policy's test spells it
	Expires time.Time  `json:"expires,omitzero"`
}

// AccessSide is a rule's senders or its destinations.
type AccessSide struct {
	Words   []string `json:"words"` // what it names apart from single members, such as tag:dev or a subnet
	Count   int      `json:"count"`
	Members []PeerID `json:"members"` // the first few of Count
}
