// Package entry defines the unit of the ledger: one owner's signed word on one
// key. It fixes the bytes that are signed, and the order among entries.
package entry

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/mr-tron/base58"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// Limits on one entry, in bytes.
const (
	MaxBucketSize = 128
	MaxKeySize    = 512
	MaxValueSize  = 64 << 10
	// MaxLargeValueSize is as far as a bucket's row can raise MaxValueSize.
	MaxLargeValueSize = 1 << 20
)

// Data is a value: JSON text, kept as a string.
type Data = protocol.Data

// Entry is a value, or with Deleted a tombstone. It does not change once it is signed.
type Entry protocol.Entry

// Name says which key an entry is about.
type Name struct{ Bucket, Key string }

// Name returns the entry's bucket and key.
func (e Entry) Name() Name { return Name{e.Bucket, e.Key} }

// String quotes the name, so it is safe to show.
func (n Name) String() string { return fmt.Sprintf("%q", n.Bucket+"/"+n.Key) }

// Fits reports whether the name is within the limits, and so is fit to keep or to log.
func (n Name) Fits() bool { return len(n.Bucket) <= MaxBucketSize && len(n.Key) <= MaxKeySize }

// Hash places the name in the Merkle tree.
func (n Name) Hash() protocol.Hash {
	return sha256.Sum256(appendText(appendText(make([]byte, 0, 128), n.Bucket), n.Key))
}

// Size is what the entry counts against limits on bytes.
func (e Entry) Size() int { return len(e.Bucket) + len(e.Key) + len(e.Value) }

// Check reports what makes e no entry at all. Zero for maxValue stands for MaxValueSize.
func (e Entry) Check(maxValue int) error {
	maxValue = cmp.Or(maxValue, MaxValueSize)
	switch {
	case e.Bucket == "" || len(e.Bucket) > MaxBucketSize:
		return fmt.Errorf("a bucket's name needs 1 to %d bytes", MaxBucketSize)
	case e.Key == "" || len(e.Key) > MaxKeySize:
		return fmt.Errorf("a key needs 1 to %d bytes", MaxKeySize)
	case len(e.Value) > maxValue:
		return fmt.Errorf("the value has %d bytes, and the limit is %d", len(e.Value), maxValue)
	case !utf8.ValidString(e.Bucket) || !utf8.ValidString(e.Key) || !utf8.ValidString(string(e.Value)):
		return errors.New("buckets, keys and values must be UTF-8 text")
	case e.Deleted && e.Value != "":
		return errors.New("a tombstone has no value")
	case !e.Deleted && !json.Valid([]byte(e.Value)):
		return errors.New("the value is not JSON")
	case !protocol.HasPublicKey(e.Owner):
		return errors.New("the owner is not an Ed25519 peer ID")
	case len(e.Sig) != 0 && len(e.Sig) != ed25519.SignatureSize:
		return errors.New("the signature has the wrong length")
	}
	return nil
}

// Compare is the total order of the entries for one key: by version, then
// owner, then signature. A writer picks a version above all that it has seen,
// so the order extends causality. Content decides between unsigned entries.
func Compare(a, b Entry) int {
	if a.Version != b.Version {
		return cmp.Compare(a.Version, b.Version)
	}
	return cmp.Or(
		cmp.Compare(a.Owner, b.Owner),
		bytes.Compare(a.Sig, b.Sig),
		strings.Compare(string(a.Value), string(b.Value)),
		cmp.Compare(a.UpdatedAt, b.UpdatedAt),
	)
}

// SignedBytes returns the canonical encoding, which is also EdgeVPN 0.35's.
// Its first byte is zero, and all else that a host key signs starts with a label.
func (e Entry) SignedBytes() []byte {
	return e.encode(make([]byte, 0, 128+e.Size()), IDText(e.Owner))
}

// IDText is id.String in a fraction of the time, which matters where every entry needs it.
func IDText(id peer.ID) string { return base58.Encode([]byte(id)) }

// Digest identifies the entry, signature included.
func (e Entry) Digest() protocol.Hash {
	return sha256.Sum256(append(e.encode(make([]byte, 0, 512), string(e.Owner)), e.Sig...))
}

func (e Entry) encode(b []byte, owner string) []byte {
	b = appendText(appendText(appendText(b, e.Bucket), e.Key), owner)
	b = binary.BigEndian.AppendUint64(b, e.Version)
	b = binary.BigEndian.AppendUint64(b, uint64(e.UpdatedAt))
	var deleted byte
	if e.Deleted {
		deleted = 1
	}
	return appendText(append(b, deleted), string(e.Value))
}

func appendText(b []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint64(b, uint64(len(s))), s...)
}
