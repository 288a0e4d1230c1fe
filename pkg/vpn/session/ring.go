package session

import (
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// rekeyAfterDatagrams keeps a key within AES-GCM's limit on data.
	rekeyAfterDatagrams = 1 << 28
	// overlap is how long a key still opens datagrams once both ends have left it.
	overlap = 5 * time.Second
	// grace is how long a key outlives its time if it cannot be replaced.
	grace   = 3 * time.Minute
	maxKeys = 4
)

// Ring is the keys shared with one peer. Both ends order keys alike, and each
// seals with the best one that it knows the other to hold, so no datagram is
// lost to a change of keys, nor to two handshakes that cross.
type Ring struct {
	parties    Parties
	interval   time.Duration
	dropped    func(*Key)
	keys       []*Key
	current    *Key
	generation uint64 // the highest offered, answered or agreed
}

// NewRing returns an empty ring whose keys are due to change after interval.
// It calls dropped for each key that it lets go.
func NewRing(parties Parties, interval time.Duration, dropped func(*Key)) *Ring {
	return &Ring{parties: parties, interval: interval, dropped: dropped}
}

// Open starts a handshake for a key that will go by this index.
func (r *Ring) Open(index uint32) (*Handshake, error) {
	r.generation++
	return openHandshake(r.parties, index, r.generation)
}

// Answer returns our side of a handshake that the peer has opened.
func (r *Ring) Answer(index uint32, theirs protocol.KeyOffer) (*Handshake, error) {
	r.generation = max(r.generation+1, theirs.Generation)
	return answerHandshake(r.parties, index, r.generation, theirs)
}

// Add takes the key of a finished handshake.
func (r *Ring) Add(k *Key, now time.Time) {
	if len(r.keys) == maxKeys {
		oldest := r.keys[slices.IndexFunc(r.keys, func(old *Key) bool { return old != r.current })]
		r.drop(func(old *Key) bool { return old == oldest })
	}
	k.added = now
	r.generation = max(r.generation, k.generation)
	r.keys = append(r.keys, k)
	r.consider(k)
}

// Heard notes that the peer has sealed a datagram with k.
func (r *Ring) Heard(k *Key, now time.Time) {
	if k.heard.IsZero() && slices.Contains(r.keys, k) {
		k.heard, k.shared = now, true
		r.consider(k)
	}
}

func (r *Ring) consider(k *Key) {
	if k.shared && (r.current == nil || k.Supersedes(r.current)) {
		r.current = k
	}
}

// Current returns the key to seal with, or nil.
func (r *Ring) Current() *Key { return r.current }

// Due reports whether this end should replace the current key. The lower peer
// ID gets there first.
func (r *Ring) Due(now time.Time) bool {
	interval := r.interval
	if r.parties.Local > r.parties.Remote {
		interval += interval / 4
	}
	return r.current != nil && (now.Sub(r.current.added) >= interval || r.current.sealed.Load() >= rekeyAfterDatagrams)
}

// Expire drops the keys that have been replaced or have outlived their time.
func (r *Ring) Expire(now time.Time) {
	current := r.current
	settled := current != nil && !current.heard.IsZero() && now.Sub(current.heard) >= overlap
	r.drop(func(k *Key) bool {
		return settled && current.Supersedes(k) || now.Sub(k.added) >= r.interval+r.interval/4+grace
	})
}

// Clear drops every key.
func (r *Ring) Clear() { r.drop(func(*Key) bool { return true }) }

func (r *Ring) drop(doomed func(*Key) bool) {
	r.keys = slices.DeleteFunc(r.keys, func(k *Key) bool {
		if !doomed(k) {
			return false
		}
		if k == r.current {
			r.current = nil
		}
		r.dropped(k)
		return true
	})
}
