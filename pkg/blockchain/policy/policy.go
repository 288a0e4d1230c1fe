// Package policy says, in one row for each bucket, who may write there and how
// long an entry lasts. The merge, the reaper and the readers all consult it.
package policy

import (
	"errors"
	"fmt"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
)

// Expiry says when an entry stops counting.
type Expiry int

// The kinds of expiry.
const (
	NoExpiry Expiry = iota // never
	Liveness               // when its owner is no longer live
	Absolute               // TTL after it was written
)

// String returns the word that config files use.
func (e Expiry) String() string { return [...]string{"none", "liveness", "absolute"}[e] }

// Bucket is one row. The zero Bucket is open: anybody writes, the latest write
// wins, and nothing expires.
type Bucket struct {
	// Owned gives each key to one owner, who alone may change it.
	Owned bool
	// OwnerOf returns the peer ID that an entry names as its owner, which must
	// be its signer. Without it a key belongs to whoever claims it first.
	OwnerOf func(key string, value entry.Data) string
	Expiry  Expiry
	TTL     time.Duration // for Absolute
	// Reclaimable frees an owned key once its entry has expired. Otherwise the
	// key waits for its owner.
	Reclaimable bool
	// Keep, where entries are reaped, picks those that wait for their owner
	// instead. One owner may have MaxKept of them.
	Keep func(value entry.Data) bool
	// KeepAll picks further ones to keep, which only MaxEntries bounds.
	KeepAll func(value entry.Data) bool

	// Validate reports what is wrong with a key or value. It never sees tombstones.
	Validate func(key string, value entry.Data) error
	// MaxEntries and MaxBytes cap one owner's undeleted entries here. Zero
	// leaves only the ledger's own limits.
	MaxEntries, MaxBytes int
	// MaxValue raises the limit on a value, to at most entry.MaxLargeValueSize.
	MaxValue int

	// Strict is for a bucket whose writers are decided by other entries: no mode
	// relaxes its checks, and its tombstones are never collected.
	Strict bool
	// Uncontested is for a Strict bucket in which the key alone names its owner.
	// No claim there can have a rival, so each is established at once.
	Uncontested bool
}

// Registry holds the rows by bucket. A bucket without one is open.
type Registry map[string]Bucket

// Reaped reports whether a dead owner's entries are removed.
func (b Bucket) Reaped() bool { return b.Expiry == Liveness && b.Reclaimable }

// MaxKept is how many kept entries one owner may have in a bucket. A host needs
// one; the rest is for a new one that arrives before the release of the old.
const MaxKept = 4

// Keeps reports whether an entry outlasts its owner's death although the bucket
// is reaped. Tombstones then do too, or a replay would bring a released entry back.
func (b Bucket) Keeps(e entry.Entry) bool {
	return b.KeepsFew(e) || b.KeepAll != nil && b.KeepAll(e.Value)
}

// KeepsFew is Keeps for the entries that count towards MaxKept.
func (b Bucket) KeepsFew(e entry.Entry) bool { return b.Keep != nil && (e.Deleted || b.Keep(e.Value)) }

// Reaps reports whether an entry is removed when its owner dies.
func (b Bucket) Reaps(e entry.Entry) bool { return b.Reaped() && !b.Keeps(e) }

// Ephemeral reports whether entries and tombstones are removed after the TTL.
func (b Bucket) Ephemeral() bool { return b.Expiry == Absolute && (b.Reclaimable || !b.Owned) }

// Forgetful reports whether tombstones are collected at the horizon.
func (b Bucket) Forgetful() bool { return !b.Owned && b.Expiry == NoExpiry && !b.Strict }

// ExpiresAt returns the Unix second from which an Absolute entry no longer counts.
func (b Bucket) ExpiresAt(e entry.Entry) int64 { return e.UpdatedAt + int64(b.TTL.Seconds()) }

// Check reports a row that contradicts itself.
func (b Bucket) Check() error {
	switch {
	case b.Expiry < NoExpiry || b.Expiry > Absolute:
		return errors.New("unknown kind of expiry")
	case b.Expiry == Absolute && b.TTL < time.Second:
		return errors.New("absolute expiry needs a ttl of 1s or more")
	case b.Expiry != Absolute && b.TTL != 0:
		return errors.New("a ttl needs absolute expiry")
	case !b.Owned && (b.OwnerOf != nil || b.Expiry == Liveness):
		return errors.New("an open bucket has no owner to name or to outlive")
	case b.KeepAll != nil && b.Keep == nil:
		return errors.New("KeepAll needs Keep, which keeps the tombstones")
	case b.Uncontested && (!b.Strict || b.OwnerOf == nil || b.Expiry != NoExpiry):
		return errors.New("only a strict bucket whose keys name their owners, and never expire, can be uncontested")
	case b.Keep != nil && !b.Reaped():
		return errors.New("only a bucket that is reaped has entries to keep")
	case b.MaxValue > entry.MaxLargeValueSize || b.Owned && b.MaxValue > entry.MaxValueSize:
		return fmt.Errorf("a value can have at most %d bytes, or %d in an open bucket", entry.MaxValueSize, entry.MaxLargeValueSize)
	}
	return nil
}

// With returns r and the rows of extra, none of which may replace one of r's.
func (r Registry) With(extra Registry) (Registry, error) {
	all := make(Registry, len(r)+len(extra))
	for _, rows := range []Registry{r, extra} {
		for name, row := range rows {
			if _, taken := all[name]; taken {
				return nil, fmt.Errorf("bucket %q already has rules: choose another name", name)
			}
			if err := row.Check(); err != nil {
				return nil, fmt.Errorf("bucket %q: %w", name, err)
			}
			all[name] = row
		}
	}
	return all, nil
}
