package protocol

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
)

const (
	// ReplicationProtocol is the lasting stream between two neighbours. Both
	// ends send Sync frames on it; docs/internals/replication.md has the exchanges.
	ReplicationProtocol = "/edgevpn/replication/1"

	// AliveProtocol carries nothing: accepting the stream shows that a member runs.
	AliveProtocol = "/edgevpn/alive/1"

	// MaxSyncFrame bounds a Sync frame.
	MaxSyncFrame = 12 << 20

	// maxSyncItems bounds the members of a frame's arrays and objects. Three
	// bytes of JSON can stand for a hundred in memory, so size alone would not do.
	maxSyncItems = 1 << 16
)

// Sync is one message between neighbours. One field is set; a message with
// none that the receiver knows is ignored.
type Sync struct {
	Root   *Root   `json:"root,omitempty"`
	Push   *Push   `json:"push,omitempty"`
	Ack    *Ack    `json:"ack,omitempty"`
	Ask    *Ask    `json:"ask,omitempty"`
	Answer *Answer `json:"answer,omitempty"`
	Gossip *Gossip `json:"-"` // travels in binary
}

// Root tells a neighbour the sender's Merkle root.
type Root struct {
	Hash Hash  `json:"hash"`
	Time int64 `json:"time"` // the sender's own clock, in Unix seconds
	// Floor is the highest version among the open buckets' tombstones that the
	// sender has collected.
	Floor uint64 `json:"floor,omitempty"`
	Probe bool   `json:"probe,omitempty"` // the receiver replies with its own
}

// Push carries changes that the receiver did not ask for.
type Push struct {
	ID     uint64  `json:"id"` // counts up on each stream
	Offers []Offer `json:"offers"`
}

// Ack says that every Push up to ID has been judged, and what was accepted is stored.
type Ack struct {
	ID   uint64 `json:"id"`
	Held []Held `json:"held,omitempty"`
}

// Held tells a claimant that the sender takes it for the holder of a key.
type Held struct {
	Bucket  string `json:"bucket"`
	Key     string `json:"key"`
	Settled bool   `json:"settled,omitempty"` // and already did before
	Vacated bool   `json:"vacated,omitempty"` // a member that is gone had the key until recently
}

// Ask is one step of a repair. A prefix is the start of a key's hash, in hex.
type Ask struct {
	ID       uint64   `json:"id"`
	Vector   bool     `json:"vector,omitempty"`
	Events   []Span   `json:"events,omitempty"`
	Branches []string `json:"branches,omitempty"` // prefixes to describe
	Entries  []string `json:"entries,omitempty"`  // prefixes to send whole, in ascending order...
	After    Hash     `json:"after,omitzero"`     // ...leaving out keys up to this one
}

// Answer replies to the Ask with the same ID.
type Answer struct {
	ID       uint64   `json:"id"`
	Root     Hash     `json:"root"`
	Vector   []Span   `json:"vector,omitempty"` // by origin, from 1 to the last event that is kept
	Branches []Branch `json:"branches,omitempty"`
	Offers   []Offer  `json:"offers,omitempty"`
	More     bool     `json:"more,omitempty"` // the offers were cut short...
	Last     Hash     `json:"last,omitzero"`  // ...after this key
}

// Origin names one run of sequence numbers. A node starts a new run, with a
// random epoch, whenever it starts.
type Origin struct {
	Peer  peer.ID `json:"peer"`
	Epoch uint64  `json:"epoch"`
}

// Span is an origin's events from First to Last.
type Span struct {
	Origin
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// Branch describes the keys under a prefix: by the hashes of its 16 longer
// prefixes or, if the keys are few, one by one.
type Branch struct {
	Children []Hash `json:"children,omitempty"`
	Leaves   []Leaf `json:"leaves,omitempty"`
}

// Leaf is the hash of a key and the hash of what it holds.
type Leaf struct {
	Key  Hash `json:"key"`
	Hash Hash `json:"hash"`
}

// Entry is what one owner has written under one key.
type Entry struct {
	Bucket    string  `json:"bucket"`
	Key       string  `json:"key"`
	Value     Data    `json:"value,omitempty"`
	Owner     peer.ID `json:"owner"`
	Version   uint64  `json:"version"`
	UpdatedAt int64   `json:"updated_at"` // Unix seconds
	Deleted   bool    `json:"deleted,omitempty"`
	Sig       []byte  `json:"sig,omitempty"`
}

// Data is a value: JSON text, kept as a string.
type Data = types.Data

// Stamp makes an entry an event. The entry's owner is its origin, and signs it.
type Stamp struct {
	Epoch uint64 `json:"epoch"`
	Seq   uint64 `json:"seq"`
	// Vector holds the other writers' latest versions of the key that the origin had seen.
	Vector []Seen `json:"vector,omitempty"`
	Sig    []byte `json:"sig"`
}

// Seen is one element of a version vector.
type Seen struct {
	Writer  peer.ID `json:"writer"`
	Version uint64  `json:"version"`
}

// Offer is an entry on its way from one node to another.
type Offer struct {
	Entry
	Stamp *Stamp `json:"stamp,omitempty"`
	Hint  Hint   `json:"word,omitempty"`
	// Correction marks the reply to an offer that lost. It gets no such reply itself.
	Correction bool `json:"correction,omitempty"`
}

// Hint is what the sender of an offer says about it. Nobody signs that, so it may be a lie.
type Hint string

// The words. A provisional claim, and an entry that is no claim, have none.
const (
	HintSettled   Hint = "settled"   // an established claim, which holds the key here
	HintRival     Hint = "rival"     // the other side of a conflict
	HintReaps     Hint = "reaps"     // a tombstone for a dead owner's entry
	HintWithdraws Hint = "withdraws" // a tombstone for its signer's own claim, and for nobody else's
)

// Hash is a SHA-256 sum. Its text is unpadded base64; the zero Hash's is empty.
type Hash [32]byte

// IsZero reports whether h stands for nothing.
func (h Hash) IsZero() bool { return h == Hash{} }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) {
	if h.IsZero() {
		return nil, nil
	}
	return base64.RawStdEncoding.AppendEncode(nil, h[:]), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) error {
	*h = Hash{}
	sum, err := base64.RawStdEncoding.AppendDecode(h[:0], text)
	if err == nil && len(sum) != 0 && len(sum) != len(h) {
		err = errors.New("a hash has 32 bytes")
	}
	return err
}

// WriteSync sends m as one frame.
func WriteSync(w io.Writer, m Sync) error {
	if m.Gossip != nil {
		return writeFrameBody(w, m.Gossip.appendBinary(nil))
	}
	return WriteFrame(w, m.text())
}

// ReadSync reads one frame. Its errors are those of ReadFrame.
func ReadSync(r io.Reader) (m Sync, err error) {
	body, err := readFrameBody(r, MaxSyncFrame)
	switch {
	case err != nil:
		return m, err
	case len(body) > 0 && body[0] == gossipFrame:
		m.Gossip, err = parseGossip(body)
	case countItems(body) > maxSyncItems:
		err = fmt.Errorf("more than %d items", maxSyncItems)
	default:
		var text syncText
		if err = json.Unmarshal(body, &text); err == nil {
			m, err = text.parse()
		}
	}
	if err != nil {
		return Sync{}, fmt.Errorf("%w: %w", ErrBadFrame, err)
	}
	return m, nil
}

// countItems counts the commas that are not inside a string.
func countItems(text []byte) (n int) {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			n++
		}
	}
	return n
}
