package blockchain

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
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

// export returns what a block shows of a key: its holder, or else its latest signed tombstone.
func export(slot merge.Slot) (SignedData, bool) {
	r := slot.Holder()
	if r == nil {
		if r = slot.Newest(); r == nil || !r.Deleted || len(r.Sig) == 0 {
			return SignedData{}, false
		}
	}
	if len(r.Sig) == 0 {
		return SignedData{Value: r.Value}, true
	}
	return SignedData{r.Value, r.Owner.String(), r.Version, r.UpdatedAt, r.Deleted, r.Sig}, true
}

// LastBlock returns a snapshot of the ledger, tombstones included.
func (l *Ledger) LastBlock() Block {
	l.mu.RLock()
	b := Block{Index: l.core.Meta().Index, Timestamp: time.Now().UTC().String(), Storage: map[string]map[string]SignedData{}}
	for bucket := range l.core.Buckets() {
		entries := map[string]SignedData{}
		for slot := range l.core.Slots(bucket) {
			if d, shown := export(slot); shown {
				entries[slot[0].Key], b.Storage[bucket] = d, entries
			}
		}
	}
	l.mu.RUnlock()
	b.Hash = b.Checksum()
	return b
}

// Index returns the Index that LastBlock would have.
func (l *Ledger) Index() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.core.Meta().Index
}

// Entry returns one key as LastBlock would have it.
func (l *Ledger) Entry(bucket, key string) (SignedData, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return export(l.core.Slot(entry.Name{Bucket: bucket, Key: key}))
}
