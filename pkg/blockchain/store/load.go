package store

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.etcd.io/bbolt"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/blockchain/vclock"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Load reads all that is stored, and checks every checksum. It may run beside Save.
func (s *Store) Load() (replica.State, error) {
	state := replica.State{
		KeyStates: map[protocol.Hash]merge.KeyState{}, Clocks: map[protocol.Origin]vclock.Seen{}, DeadOwners: map[peer.ID]replica.DeadOwner{},
	}
	err := guarded(func() error {
		return s.db.View(func(tx *bbolt.Tx) (err error) {
			if first, _ := tx.Cursor().First(); first == nil {
				return nil // nothing has been saved yet
			}
			if state.Meta, err = s.readMeta(tx); err != nil {
				return err
			}
			var records converter
			return errors.Join(
				each(tx, keyStatesBucket, func(key []byte, texts []recordText) (err error) {
					state.KeyStates[protocol.Hash(key)], err = records.parse(texts)
					return err
				}),
				each(tx, deadOwnersBucket, func(key []byte, deadOwner replica.DeadOwner) error {
					state.DeadOwners[peer.ID(key)] = deadOwner
					return nil
				}),
				each(tx, clocksBucket, func(key []byte, seen vclock.Seen) error {
					state.Clocks[protocol.Origin{Peer: peer.ID(key[8:]), Epoch: binary.BigEndian.Uint64(key)}] = seen
					return nil
				}),
			)
		})
	})
	return state, err
}

func (s *Store) readMeta(tx *bbolt.Tx) (replica.Meta, error) {
	stored, err := get[int](tx, formatKey)
	if err != nil {
		return replica.Meta{}, err
	}
	if stored != format {
		return replica.Meta{}, fmt.Errorf("a newer EdgeVPN wrote it, in format %d: upgrade, or use another state directory", stored)
	}
	network, err := get[string](tx, networkKey)
	if err != nil {
		return replica.Meta{}, err
	}
	if network != s.network.String() {
		return replica.Meta{}, fmt.Errorf("it belongs to network %s: use that network's token, or another state directory", network)
	}
	return get[replica.Meta](tx, replicaKey)
}

func get[T any](tx *bbolt.Tx, key string) (T, error) {
	var value []byte
	if meta := tx.Bucket([]byte(metaBucket)); meta != nil {
		value = meta.Get([]byte(key))
	}
	return decode[T]([]byte(key), value)
}

func each[T any](tx *bbolt.Tx, name string, use func(key []byte, v T) error) error {
	bucket := tx.Bucket([]byte(name))
	if bucket == nil {
		return fmt.Errorf("%w: its %s are missing", errDamaged, name)
	}
	var count uint64
	err := bucket.ForEach(func(key, value []byte) error {
		v, err := decode[T](key, value)
		if err == nil && bucket.Get(key) != nil {
			err = use(key, v)
			count++
		}
		return err
	})
	if err == nil && count != bucket.Sequence() {
		return fmt.Errorf("%w: some of its %s are missing", errDamaged, name)
	}
	return err
}
