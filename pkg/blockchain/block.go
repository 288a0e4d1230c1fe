package blockchain

import (
	"time"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// Block is a snapshot of the ledger in the form of EdgeVPN 0.35.
type Block = types.Block

// SignedData is an entry in a Block.
type SignedData = types.SignedData

// export returns what a block shows of a key: its holder, or else its latest signed tombstone.
func export(keyState merge.KeyState) (SignedData, bool) {
	r, found := latestEntry(keyState)
	if len(r.Sig) == 0 {
		return SignedData{Value: r.Value}, found && !r.Deleted
	}
	return SignedData{Value: r.Value, Owner: r.Owner.String(), Version: r.Version, UpdatedAt: r.UpdatedAt, Deleted: r.Deleted, Sig: r.Sig}, true
}

// LastBlock returns a snapshot of the ledger, tombstones included.
func (l *Ledger) LastBlock() Block {
	l.mu.RLock()
	b := Block{Index: l.core.Meta().Index, Timestamp: time.Now().UTC().String(), Storage: map[string]map[string]SignedData{}}
	for bucket := range l.core.Buckets() {
		entries := map[string]SignedData{}
		for keyState := range l.core.KeyStates(bucket) {
			if d, shown := export(keyState); shown {
				entries[keyState[0].Key], b.Storage[bucket] = d, entries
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
