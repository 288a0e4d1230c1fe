package types

import (
	"fmt"

	"github.com/mr-tron/base58"
)

// PeerID names a node. It holds the same bytes as libp2p's peer.ID, so each converts to the other,
// and it prints and marshals as that does, in base58.
type PeerID string

func (id PeerID) String() string { return base58.Encode([]byte(id)) }

// MarshalText implements encoding.TextMarshaler.
func (id PeerID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is no node.
func (id *PeerID) UnmarshalText(text []byte) error {
	raw, err := base58.Decode(string(text))
	if err != nil && len(text) > 0 {
		return fmt.Errorf("%.80q is not a peer ID", text)
	}
	*id = PeerID(raw)
	return nil
}

// PeerIDs converts a list of libp2p's peer IDs. The result is never nil, so it marshals as a list.
func PeerIDs[ID ~string](ids []ID) []PeerID {
	converted := make([]PeerID, len(ids))
	for i, id := range ids {
		converted[i] = PeerID(id)
	}
	return converted
}
