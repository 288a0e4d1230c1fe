package entry

import (
	"encoding/binary"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// MaxVector is how many writers a version vector remembers: the latest ones.
const MaxVector = 8

// Event is an entry and, unless it was written or fetched in bulk or came from
// a 0.35 peer, the stamp that numbers it among its owner's writes.
type Event struct {
	Entry
	Stamp *protocol.Stamp `json:"stamp,omitempty"`
}

// Origin returns the run that a stamped event belongs to.
func (e Event) Origin() protocol.Origin { return protocol.Origin{Peer: e.Owner, Epoch: e.Stamp.Epoch} }

// StampBytes returns what the owner signs in the stamp.
func (e Event) StampBytes(network protocol.NetworkID) []byte {
	digest := e.Digest()
	b := append(make([]byte, 0, 128), "edgevpn event\x00"...)
	b = append(append(b, network[:]...), digest[:]...)
	b = binary.BigEndian.AppendUint64(b, e.Stamp.Epoch)
	b = binary.BigEndian.AppendUint64(b, e.Stamp.Seq)
	for _, seen := range e.Stamp.Vector {
		b = binary.BigEndian.AppendUint64(appendText(b, string(seen.Writer)), seen.Version)
	}
	return b
}

// StampVerifies reports whether the owner stamped this entry for this network.
func (e Event) StampVerifies(network protocol.NetworkID, verify Verifier) bool {
	strange := func(seen protocol.Seen) bool { return !protocol.HasPublicKey(seen.Writer) }
	return e.Stamp.Seq > 0 && len(e.Stamp.Vector) <= MaxVector && !slices.ContainsFunc(e.Stamp.Vector, strange) &&
		verify(e.Owner, e.StampBytes(network), e.Stamp.Sig)
}

// VectorAfter returns the version vector for writer's write on top of e.
func (e Event) VectorAfter(writer peer.ID) []protocol.Seen {
	vector := []protocol.Seen{{Writer: e.Owner, Version: e.Version}}
	if e.Stamp != nil {
		vector = append(vector, e.Stamp.Vector...)
	}
	vector = slices.DeleteFunc(vector, func(seen protocol.Seen) bool { return seen.Writer == writer })
	return vector[:min(len(vector), MaxVector)]
}

// Concurrent reports whether two writes to one key are known to have been made
// without sight of each other.
func Concurrent(a, b Event) bool {
	if Compare(a.Entry, b.Entry) > 0 {
		a, b = b, a
	}
	if a.Owner == b.Owner || b.Stamp == nil {
		return false
	}
	return !slices.ContainsFunc(b.Stamp.Vector, func(seen protocol.Seen) bool {
		return seen.Writer == a.Owner && seen.Version >= a.Version
	})
}
