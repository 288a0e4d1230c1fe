package merge

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
)

// Standing is this node's judgement of a record. Its number is stored.
type Standing uint8

// The standings, weakest first. From Unacknowledged up, the record holds its key.
const (
	// Lapsed is a tombstone, or an entry that lost its key. It is kept only so
	// that nothing older from its owner can return.
	Lapsed Standing = iota
	// Rival is a claim that is established elsewhere, while another holds the key here.
	Rival
	// Unacknowledged is our own claim, which no peer is known to hold.
	Unacknowledged
	// Provisional is a claim within its settle window.
	Provisional
	// Hearsay is a claim that we took as established on a stranger's word, a moment ago.
	Hearsay
	// Established is a settled claim, or the entry of an open key.
	Established
)

// String returns the word that users see.
func (s Standing) String() string {
	return [...]string{"lapsed", "rival", "provisional", "provisional", "established", "established"}[s]
}

// Record is an entry, and what this node knows about it.
type Record struct {
	entry.Event
	Standing Standing `json:"standing,omitempty"`
	// Reaps marks a tombstone that deleted nothing of its signer's own.
	Reaps bool `json:"reaps,omitempty"`
	// Withdraws marks a tombstone that is meant for its signer's own claim alone.
	Withdraws bool `json:"withdraws,omitempty"`
	// Yielded marks our own tombstone for a claim that lost, and that the user has not released.
	Yielded bool `json:"yielded,omitempty"`
	// Unproven marks an entry that was taken without a good signature.
	Unproven bool `json:"unproven,omitempty"`
	// Since is when the claim or the tombstone arrived. Like Acked, it is on
	// the ledger's own clock, which counts the time that the node has run.
	Since time.Duration `json:"since,omitempty"`
	// Acked is when a peer first acknowledged our own new claim, or zero.
	Acked time.Duration `json:"acked,omitempty"`
	// Owed is when the claim first lost the key because we presumed its owner dead, or zero.
	Owed time.Duration `json:"owed,omitempty"`
	// Recanted is the highest version that we gave this key while our clock ran ahead.
	Recanted uint64 `json:"recanted,omitempty"`
}

// Visible reports whether the Merkle root covers the record.
func (r *Record) Visible() bool { return r.Standing != Lapsed }

// KeyState is all that a node holds for one key. An open key has one record. An
// owned key has the latest record of each owner that has written it, of which
// at most one holds the key; there are rivals only if one does.
//
// A key state is never changed in place, so old and new can be compared, and a change undone.
type KeyState []Record

// Holder returns the record that holds the key, or nil.
func (s KeyState) Holder() *Record {
	return s.find(func(r *Record) bool { return r.Standing > Rival })
}

// Of returns an owner's record, or nil.
func (s KeyState) Of(owner peer.ID) *Record {
	return s.find(func(r *Record) bool { return r.Owner == owner })
}

// Rivals returns the other sides of a conflict.
func (s KeyState) Rivals() (rivals []*Record) {
	for i := range s {
		if s[i].Standing == Rival {
			rivals = append(rivals, &s[i])
		}
	}
	return rivals
}

// Newest returns the last record in the total order, or nil.
func (s KeyState) Newest() (newest *Record) {
	for i := range s {
		if newest == nil || entry.Compare(s[i].Entry, newest.Entry) > 0 {
			newest = &s[i]
		}
	}
	return newest
}

func (s KeyState) find(match func(*Record) bool) *Record {
	for i := range s {
		if match(&s[i]) {
			return &s[i]
		}
	}
	return nil
}

// With returns s with r as its owner's record.
func (s KeyState) With(r Record) KeyState {
	size := len(s)
	if s.Of(r.Owner) == nil {
		size++
	}
	next := make(KeyState, 0, size)
	for i := range s {
		if s[i].Owner != r.Owner {
			next = append(next, s[i])
		}
	}
	return append(next, r)
}

// Ranked returns s with another standing for one of its records.
func (s KeyState) Ranked(r *Record, standing Standing) KeyState {
	ranked := *r
	ranked.Standing = standing
	return s.With(ranked)
}

// Lapse returns s with the visible records that match lapsed, and whether there were any.
func (s KeyState) Lapse(match func(*Record) bool) (KeyState, bool) {
	next := s
	changed := false
	for i := range s {
		if s[i].Visible() && match(&s[i]) {
			next, changed = next.Ranked(&s[i], Lapsed), true
		}
	}
	return next.succeed(), changed
}

// Without returns s without the records that match, and whether there were any.
func (s KeyState) Without(match func(*Record) bool) (KeyState, bool) {
	if s.find(match) == nil {
		return s, false
	}
	return slices.DeleteFunc(slices.Clone(s), func(r Record) bool { return match(&r) }).succeed(), true
}

// succeed gives a key that has lost its holder to the earliest rival.
func (s KeyState) succeed() KeyState {
	rivals := s.Rivals()
	if len(rivals) == 0 || s.Holder() != nil {
		return s
	}
	heir := slices.MinFunc(rivals, func(a, b *Record) int { return entry.Compare(a.Entry, b.Entry) })
	return s.Ranked(heir, Established)
}
