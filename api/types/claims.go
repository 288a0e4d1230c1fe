package types

import "net/netip"

// Claims are what one key calls itself, and what it holds in the ledger. No admin need have agreed to any of it.
type Claims struct {
	ID        PeerID       `json:"id"`
	Names     []string     `json:"names,omitempty"`     // that it gives itself
	Labels    []string     `json:"labels,omitempty"`    // its keys of the names bucket
	Unsettled []string     `json:"unsettled,omitempty"` // those of the labels that may yet turn out to be another's
	Addresses []netip.Addr `json:"addresses,omitempty"`
}
