package blockchain

import (
	"cmp"
	"encoding/hex"
	"maps"
	"slices"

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

// Explanation is all that a node knows about one key.
type Explanation struct {
	Bucket string `json:"bucket"`
	Key    string `json:"key"`
	Owned  bool   `json:"owned"`
	Expiry string `json:"expiry"` // none, liveness or absolute
	// Records has the entry that holds the key first, if one does, and then the
	// others that are kept, latest first.
	Records  []Explained `json:"records"`
	Refusals []Refusal   `json:"refusals"` // recent ones, oldest first
}

// Explained is a record, and what the node makes of it.
type Explained struct {
	Record
	// Standing is established, provisional, rival, lapsed or deleted.
	Standing string `json:"standing"`
	// Life is the owner's: live, doubted or dead. It is empty if the node does not follow the owner.
	Life          string `json:"life,omitempty"`
	SilentSeconds int    `json:"silent_seconds,omitempty"` // since the last evidence of the owner
	LeaseSeconds  int    `json:"lease_seconds,omitempty"`
}

// Why explains a key.
func (l *Ledger) Why(bucket, key string) Explanation {
	l.mu.RLock()
	defer l.mu.RUnlock()
	name, row := entry.Name{Bucket: bucket, Key: key}, l.policies[bucket]
	x := Explanation{bucket, key, row.Owned, row.Expiry.String(), []Explained{}, []Refusal{}}
	records := slices.SortedFunc(slices.Values(l.core.Slot(name)), func(a, b merge.Record) int {
		return cmp.Or(cmp.Compare(b.Standing, a.Standing), entry.Compare(b.Entry, a.Entry))
	})
	for _, r := range records {
		e := Explained{Record: l.record(r.Entry), Standing: r.Standing.String()}
		if r.Deleted {
			e.Standing = "deleted"
		}
		if m, known := l.core.Member(e.Owner); known || e.Owner == l.self {
			e.Life, e.SilentSeconds, e.LeaseSeconds = l.core.Life(e.Owner).String(), int(m.Silent.Seconds()), int(m.Lease.Seconds())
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

// Verification is the outcome of checking every stored signature.
type Verification struct {
	Checked  int      `json:"checked"`  // records, tombstones included
	Unsigned int      `json:"unsigned"` // which only the modes observe and off keep
	Bad      []Record `json:"bad"`      // whose signature, or whose event's, is wrong
}

// Verify reads the store afresh and checks every signature in it. The ledger stays in use meanwhile.
func (l *Ledger) Verify() (Verification, error) {
	slots, err := l.storedSlots()
	v := Verification{Bad: []Record{}}
	for _, r := range slices.Concat(slots...) {
		v.Checked++
		if len(r.Sig) == 0 {
			v.Unsigned++
		} else if !r.Verifies(entry.Verify) || r.Stamp != nil && !r.StampVerifies(l.config.Network, entry.Verify) {
			v.Bad = append(v.Bad, l.record(r.Entry))
		}
	}
	slices.SortFunc(v.Bad, func(a, b Record) int { return cmp.Or(cmp.Compare(a.Bucket, b.Bucket), cmp.Compare(a.Key, b.Key)) })
	return v, err
}

func (l *Ledger) storedSlots() (slots []merge.Slot, err error) {
	if l.store != nil {
		state, err := l.store.Load()
		return slices.Collect(maps.Values(state.Slots)), err
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	for bucket := range l.core.Buckets() {
		slots = slices.AppendSeq(slots, l.core.Slots(bucket))
	}
	return slots, nil
}
