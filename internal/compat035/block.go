package compat035

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"time"

	"github.com/mudler/edgevpn/internal/compat035/seal"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// A block may have so much JSON, and so many entries and buckets. A node
	// takes about 1 KB, and 0.35 sends its whole ledger every 10 s.
	maxBlockSize    = 8 << 20
	maxBlockEntries = 50_000
	// maxIndex leaves room to outbid any block.
	maxIndex = math.MaxInt/2 + 1

	// nativeMark is the gzip comment of our own messages, where 0.35 does not
	// look. It tells them from a 0.35 peer's when one passes them on.
	nativeMark = "native"
)

var errBlockTooLarge = fmt.Errorf("the block has more than %d bytes or %d entries", maxBlockSize, maxBlockEntries)

type storage = map[string]map[string]blockchain.SignedData

// pack returns the text of a ledger message.
func pack(b blockchain.Block) []byte {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	packer.Comment = nativeMark
	text, _ := json.Marshal(b) // plain types, into memory
	_, _ = packer.Write(text)
	_ = packer.Close()
	return packed.Bytes()
}

// unpack reads the text of a ledger message, and says whether this program wrote it.
func unpack(packed []byte) (b blockchain.Block, native bool, err error) {
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return b, false, err
	}
	b, err = readBlock(unpacker)
	return b, unpacker.Comment == nativeMark, err
}

// readBlock reads a block's JSON, within bounds.
func readBlock(r io.Reader) (b blockchain.Block, err error) {
	text, err := io.ReadAll(io.LimitReader(r, maxBlockSize+1))
	if err != nil {
		return b, err
	} else if len(text) > maxBlockSize {
		return b, errBlockTooLarge
	}
	var read struct {
		blockchain.Block
		Storage countedStorage
	}
	if err := json.Unmarshal(text, &read); err != nil {
		return b, err
	} else if read.Index < 0 || read.Index > maxIndex {
		return b, errors.New("the block's index is out of range")
	}
	read.Block.Storage = read.Storage
	return read.Block, nil
}

// countedStorage stops at maxBlockEntries. A tiny entry takes twenty times its
// text once decoded, so it would be too late to count afterwards.
type countedStorage storage

func (s *countedStorage) UnmarshalJSON(text []byte) error {
	in, count := json.NewDecoder(bytes.NewReader(text)), 0
	// members reads an object or null, and leaves each value to read.
	members := func(read func(name string) error) error {
		if start, err := in.Token(); err != nil || start == nil {
			return err
		} else if start != json.Delim('{') {
			return errors.New("the block's storage is not an object of objects")
		}
		for in.More() {
			token, _ := in.Token() // the text is valid JSON, so this is a name
			name, _ := token.(string)
			if count++; count > maxBlockEntries {
				return errBlockTooLarge
			} else if err := read(name); err != nil {
				return err
			}
		}
		_, err := in.Token()
		return err
	}
	*s = countedStorage{}
	return members(func(bucket string) error {
		(*s)[bucket] = map[string]blockchain.SignedData{}
		return members(func(key string) error {
			var d blockchain.SignedData
			err := in.Decode(&d)
			(*s)[bucket][key] = d
			return err
		})
	})
}

// newBlock leaves PrevHash empty, so that no block of ours looks like a peer's write.
func newBlock(index int, s storage) blockchain.Block {
	b := blockchain.Block{Index: index, Timestamp: time.Now().UTC().String(), Storage: s}
	b.Hash = b.Checksum()
	return b
}

// shared reports whether a bucket means the same to both programs. To 0.35 the
// others are open buckets, which its users may have put to any use.
func shared(bucket string) bool {
	return bucket != protocol.NodesBucket && bucket != protocol.NamesBucket && bucket != protocol.TrustProofBucket &&
		bucket != protocol.RoutesBucket && bucket != protocol.ZonesBucket && bucket != protocol.ZoneRecordsBucket
}

// entries yields what a block holds in the shared buckets.
func entries(b blockchain.Block) iter.Seq[blockchain.Keyed] {
	return func(yield func(blockchain.Keyed) bool) {
		for bucket, keys := range b.Storage {
			for key, d := range keys {
				if shared(bucket) && !yield(blockchain.Keyed{Bucket: bucket, Key: key, SignedData: d}) {
					return
				}
			}
		}
	}
}

func put(s storage, k blockchain.Keyed) {
	if s[k.Bucket] == nil {
		s[k.Bucket] = map[string]blockchain.SignedData{}
	}
	s[k.Bucket][k.Key] = k.SignedData
}

// nonces remembers the latest messages, since most come by several neighbours.
type nonces struct{ newer, older map[seal.Nonce]bool }

func (s *nonces) has(n seal.Nonce) bool { return s.newer[n] || s.older[n] }

// add reports whether n is new.
func (s *nonces) add(n seal.Nonce) bool {
	const generation = 1 << 15 // a hundred peers send that many in nine default windows
	if s.has(n) {
		return false
	}
	if s.newer == nil || len(s.newer) == generation {
		s.older, s.newer = s.newer, map[seal.Nonce]bool{}
	}
	s.newer[n] = true
	return true
}

// keyed returns an entry as a block has it. One that is not signed is bare.
func keyed(e blockchain.Entry) blockchain.Keyed {
	k := blockchain.Keyed{Bucket: e.Bucket, Key: e.Key, SignedData: blockchain.SignedData{Value: e.Value, Deleted: e.Deleted}}
	if len(e.Sig) > 0 {
		k.Owner, k.Version, k.UpdatedAt, k.Sig = e.Owner.String(), e.Version, e.UpdatedAt, e.Sig
	}
	return k
}
