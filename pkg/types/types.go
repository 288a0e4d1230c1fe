// Package types holds the values of the ledger's built-in buckets as programs
// written for EdgeVPN 0.35 know them. Package protocol has the fields added since.
package types

// User marks a member that uses services, files or exits.
type User struct {
	PeerID, Timestamp string
}

// Service says who offers a forwarded port.
type Service struct {
	PeerID, Name string
}

// File says who offers a file.
type File struct {
	PeerID, Name string
}

// Machine says who holds an overlay address.
type Machine struct {
	PeerID, Hostname, OS, Arch, Address, Version string
}

// Summary counts what a node knows.
type Summary struct {
	Files, Machines, Users, Services int
	BlockChain                       int // the block index
	OnChainNodes                     int // connected members
	Peers                            int // known peers, members or not
	NodeID                           string
}
