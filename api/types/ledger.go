package types

import (
	"encoding/json"
	"time"
)

// Data is a value: JSON text, kept as a string.
type Data string

// Unmarshal decodes the value into v.
func (d Data) Unmarshal(v any) error { return json.Unmarshal([]byte(d), v) }

// Record is an entry as readers see it.
type Record struct {
	Bucket    string    `json:"bucket"`
	Key       string    `json:"key"`
	Value     Data      `json:"value"`
	Owner     PeerID    `json:"owner"` // in an open bucket, the last writer
	Version   uint64    `json:"version"`
	UpdatedAt time.Time `json:"updated_at"` // by the writer's clock
	Deleted   bool      `json:"deleted,omitempty"`
}

// Entry is a ledger entry, with the state of its owner.
type Entry struct {
	Record
	Live bool `json:"live"`
}

// EntryPage is one page of the entries whose keys match a filter.
type EntryPage struct {
	Entries []Entry `json:"entries"`
	Page    int     `json:"page"`  // from 1
	Total   int     `json:"total"` // on all pages
	// Buckets counts the matches in every bucket, whichever was asked for.
	Buckets []BucketCount `json:"buckets"`
}

// BucketCount is how many of a bucket's keys match a filter.
type BucketCount struct {
	Name    string `json:"name"`
	Matches int    `json:"matches"`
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

// Refusal is an entry that broke a rule.
type Refusal struct {
	Time   time.Time `json:"time"`
	Bucket string    `json:"bucket"`
	Key    string    `json:"key"`
	Reason string    `json:"reason"` // a stable name, such as "taken"
	Detail string    `json:"detail"`
	Author PeerID    `json:"author"` // as the entry has it, which a forger chooses
	From   PeerID    `json:"from"`   // the neighbour that delivered it
	// Accepted says that it was taken all the same, because the mode is observe.
	Accepted bool `json:"accepted,omitempty"`
}

// Verification is the outcome of checking every stored signature.
type Verification struct {
	Checked  int      `json:"checked"`  // records, tombstones included
	Unsigned int      `json:"unsigned"` // which only the modes observe and off keep
	Bad      []Record `json:"bad"`      // whose signature, or whose event's, is wrong
}
