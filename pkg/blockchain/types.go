package blockchain

import (
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
)

type (
	// Data is a value: JSON text, kept as a string.
	Data = entry.Data
	// Entry is one owner's signed word on one key.
	Entry = entry.Entry
	// Mode says what becomes of a write that breaks the rules of ownership.
	Mode = merge.Mode
	// BucketPolicy is one bucket's rules.
	BucketPolicy = policy.Bucket
	// Registry holds the rules by bucket. A bucket without any is open.
	Registry = policy.Registry
)

// The ownership modes.
const (
	Off     = merge.Off     // nothing is signed or checked
	Observe = merge.Observe // a breach is logged, counted and accepted
	Enforce = merge.Enforce // a breach is dropped
)

// The kinds of expiry.
const (
	NoExpiry = policy.NoExpiry // never
	Liveness = policy.Liveness // when the owner is no longer live
	Absolute = policy.Absolute // a TTL after the write
)

// Marshal encodes a value, with no escapes but those that JSON needs.
func Marshal(v any) (Data, error) {
	encoded, err := text.JSON(v)
	return Data(encoded), err
}
