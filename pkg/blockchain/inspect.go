package blockchain

import (
	"cmp"
	"encoding/hex"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
)

// Summary sums the ledger up.
type Summary struct {
	Mode    Mode   `json:"mode"`
	Root    string `json:"root"` // of the Merkle tree, in hex; settled nodes have the same
	Entries int    `json:"entries"`
	// Neighbours counts the peers that the ledger replicates with.
	Neighbours int `json:"neighbours"`
	// Observed counts, by author, the writes that observe accepted and enforce would have refused.
	Observed map[string]uint64 `json:"observed,omitempty"`
}

// Summary returns the ledger's present summary.
func (l *Ledger) Summary() Summary {
	l.mu.Lock() // the tree caches its hashes
	defer l.mu.Unlock()
	root, entries := l.core.Root()
	return Summary{l.config.Mode, hex.EncodeToString(root[:]), entries, len(l.neighbours), maps.Clone(l.journal.observed)}
}

// Why explains a key.
func (l *Ledger) Why(bucket, key string) types.Explanation {
	l.mu.RLock()
	defer l.mu.RUnlock()
	name, row := entry.Name{Bucket: bucket, Key: key}, l.policies[bucket]
	x := types.Explanation{Bucket: bucket, Key: key, Owned: row.Owned, Expiry: row.Expiry.String(), Records: []types.Explained{}, Refusals: []Refusal{}}
	records := slices.SortedFunc(slices.Values(l.core.KeyState(name)), func(a, b merge.Record) int {
		return cmp.Or(cmp.Compare(b.Standing, a.Standing), entry.Compare(b.Entry, a.Entry))
	})
	for _, r := range records {
		e := types.Explained{Record: l.record(r.Entry).API(), Standing: r.Standing.String()}
		if r.Deleted {
			e.Standing = "deleted"
		}
		owner := peer.ID(e.Owner)
		if m, known := l.core.Member(owner); known || owner == l.self {
			e.Life, e.SilentSeconds, e.LeaseSeconds = l.core.Life(owner).String(), int(m.Silent.Seconds()), int(m.Lease.Seconds())
		}
		x.Records = append(x.Records, e)
	}
	for _, refusal := range l.journal.recent {
		if refusal.Bucket == bucket && refusal.Key == key {
			x.Refusals = append(x.Refusals, refusal)
		}
	}
	return x
}

// Verify reads the store afresh and checks every signature in it. The ledger stays in use meanwhile.
func (l *Ledger) Verify() (types.Verification, error) {
	keyStates, err := l.storedKeyStates()
	v := types.Verification{Bad: []types.Record{}}
	for _, r := range slices.Concat(keyStates...) {
		v.Checked++
		if len(r.Sig) == 0 {
			v.Unsigned++
		} else if !r.Verifies(entry.Verify) || r.Stamp != nil && !r.StampVerifies(l.config.Network, entry.Verify) {
			v.Bad = append(v.Bad, l.record(r.Entry).API())
		}
	}
	slices.SortFunc(v.Bad, func(a, b types.Record) int { return cmp.Or(cmp.Compare(a.Bucket, b.Bucket), cmp.Compare(a.Key, b.Key)) })
	return v, err
}

func (l *Ledger) storedKeyStates() (keyStates []merge.KeyState, err error) {
	if l.store != nil {
		state, err := l.store.Load()
		return slices.Collect(maps.Values(state.KeyStates)), err
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	for bucket := range l.core.Buckets() {
		keyStates = slices.AppendSeq(keyStates, l.core.KeyStates(bucket))
	}
	return keyStates, nil
}
