package types

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
)

// Block is a snapshot of the ledger in the form of EdgeVPN 0.35. Its entries
// are signed one by one; nothing rests on its hashes.
type Block struct {
	Index     int // grows with every change
	Timestamp string
	Storage   map[string]map[string]SignedData
	Hash      string
	PrevHash  string // empty in our own blocks, since none is kept
}

// Checksum returns what Hash should be.
func (b Block) Checksum() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d%s%v%s", b.Index, b.Timestamp, b.Storage, b.PrevHash))
	return hex.EncodeToString(sum[:])
}

// SignedData is an entry in a Block. A bare one has only a Value, and that alone is its JSON.
type SignedData struct {
	Value     Data
	Owner     string // a peer ID
	Version   uint64
	UpdatedAt int64
	Deleted   bool
	Sig       []byte
}

type signedFields SignedData // without the methods below

// Bare reports whether d is a value and nothing more.
func (d SignedData) Bare() bool {
	return d.Owner == "" && d.Version == 0 && !d.Deleted && len(d.Sig) == 0
}

// MarshalJSON implements json.Marshaler.
func (d SignedData) MarshalJSON() ([]byte, error) {
	if d.Bare() {
		return json.Marshal(d.Value)
	}
	return json.Marshal(signedFields(d))
}

// UnmarshalJSON reads both forms.
func (d *SignedData) UnmarshalJSON(text []byte) error {
	if *d = (SignedData{}); len(text) > 0 && text[0] == '"' {
		return json.Unmarshal(text, &d.Value)
	}
	return json.Unmarshal(text, (*signedFields)(d))
}

// Unmarshal decodes the entry's value into v.
func (d SignedData) Unmarshal(v any) error { return d.Value.Unmarshal(v) }
