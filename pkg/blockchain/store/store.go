// Package store keeps a replica's state in a bbolt file.
//
// The file has four buckets, whose sequence numbers count their keys. Every
// value is a CRC-32C of its key and its JSON, then the JSON:
//
//	meta    "format" -> the number of this layout; "network"; "replica" -> replica.Meta
//	slots   hash of bucket and key -> merge.KeyState
//	clocks  epoch (8, big-endian), then peer ID -> vclock.Seen
//	graves  peer ID -> replica.DeadOwner
package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	format = 1

	metaBucket, keyStatesBucket, clocksBucket, deadOwnersBucket = "meta", "slots", "clocks", "graves"
	formatKey, networkKey, replicaKey                           = "format", "network", "replica"

	// DamagedSuffix is added to the name of a file that is set aside.
	DamagedSuffix = ".damaged"

	lockTimeout = time.Second
	// growth is how much of the disk the file takes at a time.
	growth = 1 << 20
	// manyKeys is how many are written before the file is unmapped. The kernel maps at least 64 kB around the page of each.
	manyKeys = 128
	// bulkFill is how full a transaction of manyKeys leaves its pages. Such keys mostly come in order, so little is put between them later.
	bulkFill = 0.9
)

var errDamaged = errors.New("damaged")

// Store is an open file.
type Store struct {
	db      *bbolt.DB
	network protocol.NetworkID
	written atomic.Int64 // keys, since the last unmap
	// Damage says what was wrong with the file that Open set aside, or is nil.
	Damage error
}

// Open reads the file at path, making it if need be. A damaged file is set
// aside, and an empty one takes its place.
func Open(path string, network protocol.NetworkID) (*Store, replica.State, error) {
	s := &Store{network: network}
	state, err := s.open(path)
	if errors.Is(err, errDamaged) {
		s.Damage = err
		if err = os.Rename(path, path+DamagedSuffix); err == nil {
			state, err = s.open(path)
		}
	}
	if err != nil {
		return nil, state, fmt.Errorf("cannot open the ledger in %s: %w", path, err)
	}
	s.unmap()
	return s, state, nil
}

func (s *Store) open(path string) (state replica.State, err error) {
	var file *os.File
	s.db = nil
	info, err := os.Stat(path)
	if err == nil && info.Size() == 0 { // which bbolt would take for a new one
		return state, fmt.Errorf("%w: it is empty", errDamaged)
	}
	fresh := errors.Is(err, fs.ErrNotExist)
	if err := adoptByteOrder(path); err != nil {
		return state, err
	}
	err = guarded(func() error {
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{
			Timeout: lockTimeout, FreelistType: bbolt.FreelistMapType,
			OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
				file, err = os.OpenFile(name, flag, mode)
				return file, err
			},
		})
		if err != nil {
			return classify(err)
		}
		s.db, db.AllocSize = db, growth
		if err := db.View(func(tx *bbolt.Tx) error { return checkTrees(tx, file) }); err != nil {
			return err
		}
		if state, err = s.Load(); err != nil {
			return err
		}
		return db.View(checkPages)
	})
	switch {
	case err != nil && s.db != nil:
		_ = s.db.Close()
	case err != nil && file != nil:
		_ = file.Close() // bbolt leaves it open if it panics
	}
	if fresh && err != nil && file != nil {
		_ = os.Remove(path) // or the next start would set it aside, in the place of one that matters
	} else if fresh {
		syncFolder(path)
	}
	return state, err
}

// syncFolder lets a new file's name outlast a power cut, where the system can.
func syncFolder(path string) {
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = folder.Sync(), folder.Close()
	}
}

// classify tells a file that bbolt cannot make sense of from a system that refuses.
func classify(err error) error {
	var refused *fs.PathError
	var errno interface{ Temporary() bool }
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return errors.New("another process is using it")
	case errors.As(err, &refused), errors.As(err, &errno):
		return err
	}
	return fmt.Errorf("%w: %w", errDamaged, err)
}

// guarded turns a panic into an error. bbolt trusts the pages that it maps, so
// that is how it meets a damaged one.
func guarded(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	return f()
}

// Close closes the file.
func (s *Store) Close() error { return s.db.Close() }

// Save stores a batch in one transaction. When it returns nil, the batch is on the disk.
func (s *Store) Save(b replica.Batch) error {
	err := guarded(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error {
			meta := map[string][]byte{}
			put(meta, formatKey, format, false)
			put(meta, networkKey, s.network.String(), false)
			put(meta, replicaKey, b.Meta, false)
			keyStates, clocks, deadOwners := make(map[string][]byte, len(b.KeyStates)), map[string][]byte{}, map[string][]byte{}
			var records converter
			for hash, keyState := range b.KeyStates {
				put(keyStates, string(hash[:]), records.format(keyState), len(keyState) == 0)
			}
			for origin, seen := range b.Clocks {
				put(clocks, string(binary.BigEndian.AppendUint64(nil, origin.Epoch))+string(origin.Peer), seen, len(seen) == 0)
			}
			for id, deadOwner := range b.DeadOwners {
				put(deadOwners, string(id), deadOwner, deadOwner == replica.DeadOwner{})
			}
			return errors.Join(
				write(tx, metaBucket, meta), write(tx, keyStatesBucket, keyStates),
				write(tx, clocksBucket, clocks), write(tx, deadOwnersBucket, deadOwners),
			)
		})
	})
	if err == nil && s.written.Add(int64(len(b.KeyStates))) >= manyKeys {
		s.written.Store(0)
		s.unmap()
	}
	return err
}

// put encodes a value, or with remove notes that there is none.
func put[T any](values map[string][]byte, key string, v T, remove bool) {
	if values[key] = nil; remove {
		return
	}
	text, err := json.Marshal(v)
	if err != nil {
		panic(err) // every stored type is plain data
	}
	values[key] = append(binary.BigEndian.AppendUint32(make([]byte, 0, crc32.Size+len(text)), checksum([]byte(key), text)), text...)
}

func write(tx *bbolt.Tx, name string, values map[string][]byte) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(name))
	if err != nil || len(values) == 0 {
		return err
	}
	if len(values) >= manyKeys {
		bucket.FillPercent = bulkFill
	}
	count := bucket.Sequence()
	// In any other order, a large transaction takes bbolt quadratic time.
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if bucket.Get([]byte(key)) != nil {
			count--
		}
		if values[key] == nil {
			err = bucket.Delete([]byte(key))
		} else {
			err, count = bucket.Put([]byte(key), values[key]), count+1
		}
		if err != nil {
			return err
		}
	}
	return bucket.SetSequence(count)
}

func checksum(key, text []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum(key, table), table, text)
}

func decode[T any](key, value []byte) (v T, err error) {
	if len(value) < crc32.Size || binary.BigEndian.Uint32(value) != checksum(key, value[crc32.Size:]) {
		return v, fmt.Errorf("%w: a record fails its checksum", errDamaged)
	}
	if err := json.Unmarshal(value[crc32.Size:], &v); err != nil {
		return v, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return v, nil
}
