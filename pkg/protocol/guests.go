package protocol

import (
	"crypto/sha256"
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
)

// GuestTag marks a guest among a member's tags. No tag that a user types has a colon.
const GuestTag = "role:guest"

// ExtractProtocol takes the place of replication for a guest, which opens it to a
// few members. The guest sends a GuestReport whenever that changes. The member
// answers each with a SignedExtract, and sends another whenever that changes.
const ExtractProtocol = "/edgevpn/extract/1"

// Limits on the frames of ExtractProtocol, and on the lists in them.
const (
	MaxGuestReport  = 512 << 10
	MaxGuestEntries = 32 // in a report
	// MaxExtractMembers is as many as the ledger follows.
	MaxExtractMembers = 4096
)

// GuestSecret keys the hello of a link that has a guest at one end. It is no secret, and
// shows only that both ends mean the same network. The admission exchange then goes by their keys:
//
//  1. Format, Join          the guest's use of its invite
//  2. Statements, Refusal   what admits the member; or why the guest is out
func GuestSecret(network NetworkID) [32]byte {
	return sha256.Sum256(slices.Concat([]byte("edgevpn guest v1\x00"), network[:]))
}

// GuestReport is all that a guest tells the network.
type GuestReport struct {
	Entries []Entry    `json:",omitempty"` // its record, address and name, and their tombstones
	Beat    *Heartbeat `json:",omitempty"`
	// Believes lists the statements by which it takes keys for members. Only one that was shown a statement knows its hash.
	Believes []types.Hash `json:",omitempty"`
}

// SignedExtract is an Extract, as one member vouches for it. An empty one means that the last still holds.
type SignedExtract struct {
	Text []byte `json:",omitempty"` // JSON
	Sig  []byte `json:",omitempty"`
}

// SignedBytes binds the extract to the network and to the guest that it is for.
func (e SignedExtract) SignedBytes(network NetworkID, guest peer.ID) []byte {
	return slices.Concat([]byte("edgevpn extract v1\x00"), network[:], []byte(guest), e.Text)
}

// Extract is all that a guest learns of the network.
type Extract struct {
	Members []ExtractMember // the guest too
	// Statements admit those members, vouch for Rules, and overrule what the guest believes.
	Statements []json.RawMessage
	Rules      *ExtractRules `json:",omitempty"`
	Entries    []Entry       `json:",omitempty"`
	// Taken lists the guest's claims that it cannot have, and does not say why.
	Taken  []ExtractKey `json:",omitempty"`
	Subnet netip.Prefix `json:",omitzero"` // that most members use
}

// ExtractMember is a member that a guest may talk to, or one of its relays.
type ExtractMember struct {
	ID   peer.ID
	Live bool `json:",omitempty"`
	// Login has the terms of a member that has signed in. Its ID token is not for guests, which could not check it either.
	Login *ExtractLogin `json:",omitempty"`
}

// ExtractLogin counts only from a relay that an admin has named for the guest.
type ExtractLogin struct {
	Tags  []string `json:",omitempty"`
	User  string   `json:",omitempty"`
	Until int64    // Unix milliseconds
}

// ExtractKey is one key of one of the ledger's buckets.
type ExtractKey struct{ Bucket, Key string }

// ExtractRules are the parts of a policy that concern a guest. An admin vouches for a
// hash of all but Parts, so that a member can leave parts out but cannot make one up.
type ExtractRules struct {
	Serial uint64
	Time   int64        // of the policy, which orders those with one Serial
	Hashes []types.Hash // of all its parts
	Parts  []json.RawMessage
}
