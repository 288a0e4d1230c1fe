package store

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// change is a key and its stored value, which is nil to remove it.
type change struct{ key, value []byte }

func encode[T any](key string, v T, remove bool) change {
	if remove {
		return change{key: []byte(key)}
	}
	text, err := json.Marshal(v)
	if err != nil {
		panic(err) // every stored type is plain data
	}
	return summed([]byte(key), text)
}

// summed copies a key and its JSON, and puts the checksum before that.
func summed(key, text []byte) change {
	b := append(make([]byte, 0, len(key)+crc32.Size+len(text)), key...)
	b = append(binary.BigEndian.AppendUint32(b, checksum(key, text)), text...)
	return change{b[:len(key)], b[len(key):]}
}

func encodeKeyStates(keyStates map[protocol.Hash]merge.KeyState) []change {
	changes := make([]change, 0, len(keyStates))
	var key, text []byte
	for hash, keyState := range keyStates {
		if key = append(key[:0], hash[:]...); len(keyState) == 0 {
			changes = append(changes, change{key: bytes.Clone(key)})
			continue
		}
		text = appendKeyState(slices.Grow(text[:0], 1024), keyState)
		changes = append(changes, summed(key, text))
	}
	return changes
}

// appendKeyState is a quicker json.Marshal for a key state that is not empty.
func appendKeyState(b []byte, keyState merge.KeyState) []byte {
	number := func(name string, n int64) {
		if n != 0 {
			b = strconv.AppendInt(append(b, name...), n, 10)
		}
	}
	flag := func(name string, set bool) {
		if set {
			b = append(append(b, name...), "true"...)
		}
	}
	b = append(b, '[')
	for i := range keyState {
		r := &keyState[i]
		b = protocol.AppendEvent(append(b, '{'), (*protocol.Entry)(&r.Entry), r.Stamp)
		number(`,"standing":`, int64(r.Standing))
		flag(`,"reaps":`, r.Reaps)
		flag(`,"withdraws":`, r.Withdraws)
		flag(`,"yielded":`, r.Yielded)
		flag(`,"unproven":`, r.Unproven)
		number(`,"since":`, int64(r.Since))
		number(`,"acked":`, int64(r.Acked))
		if number(`,"owed":`, int64(r.Owed)); r.Recanted != 0 {
			b = strconv.AppendUint(append(b, `,"recanted":`...), r.Recanted, 10)
		}
		b = append(b, "},"...)
	}
	return append(b[:len(b)-1], ']')
}
